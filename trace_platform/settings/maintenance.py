from trace_platform.settings.kinds import Group


class MaintenanceSettings(Group):
    """Maintenance"""
