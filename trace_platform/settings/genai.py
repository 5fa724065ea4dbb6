from trace_platform.settings.kinds import Group


class GenAiSettings(Group):
    """GenAI and evaluation"""
