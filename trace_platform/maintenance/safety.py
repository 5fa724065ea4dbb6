"""How long things are kept before they are deleted, and whether that is long enough."""

from datetime import timedelta

from trace_platform.settings import Settings
from trace_platform.storage.delta.handle import TRUSTED_SECONDS
from trace_platform.storage.parquet.writer import STAGED_SECONDS
from trace_platform.times import format_duration

SAFE_GRACE = timedelta(hours=1)
ORPHAN_AGE = timedelta(seconds=4 * STAGED_SECONDS)
"""A file that no commit names may belong to a writer in flight until it is this old."""
_LEAST_LOG_RETENTION = timedelta(seconds=12 * TRUSTED_SECONDS)


def log_retention(settings: Settings) -> timedelta:
    return max(settings.delta_log_retention, settings.vacuum_grace, _LEAST_LOG_RETENTION)


def vacuum_hazards(settings: Settings) -> list[str]:
    """Why vacuum could delete a file under a reader. Empty if the settings are safe."""
    if settings.vacuum_grace >= SAFE_GRACE:
        return []
    return [
        f"TRACE_PLATFORM_VACUUM_GRACE is {format_duration(settings.vacuum_grace)}, below the safe "
        f"minimum of {format_duration(SAFE_GRACE)}: a reader that holds no pin, such as another "
        "engine or a server cut off from Postgres, could lose a file."
    ]
