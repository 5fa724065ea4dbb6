from trace_platform.settings.kinds import Group


class SqlSettings(Group):
    """SQL and datasets"""
