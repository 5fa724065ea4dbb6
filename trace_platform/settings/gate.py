from trace_platform.settings.kinds import Group


class GateSettings(Group):
    """The deployment gate"""
