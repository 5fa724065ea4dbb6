from trace_platform.settings.kinds import Group


class ServerSettings(Group):
    """The server"""
