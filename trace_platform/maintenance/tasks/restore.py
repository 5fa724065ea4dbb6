"""Making a lake usable again after its tables were put back from a backup."""

from collections.abc import Sequence
from dataclasses import dataclass

from trace_platform.errors import ConflictError
from trace_platform.lake import Lake
from trace_platform.maintenance.erasure import records
from trace_platform.maintenance.erasure.records import Erasure
from trace_platform.maintenance.job import TaskOptions
from trace_platform.maintenance.tasks import erase
from trace_platform.maintenance.tasks.rebuild import Rebuilt, rebuild
from trace_platform.postgres import pins, recovery


@dataclass(frozen=True)
class Restored:
    """What `restore` rebuilt, and the erasures that it applied again."""

    rebuilt: Rebuilt
    erasures: list[erase.Applied]


def restore(lake: Lake, exported: Sequence[Erasure], options: TaskOptions) -> Restored:
    """Reset what Postgres knows of the lake, rebuild, and apply every erasure. Safe to repeat."""
    others = [each for each in pins.live_readers(lake.database) if each.id != lake.pins.reader_id]
    if others:
        names = ", ".join(f"{each.kind} {each.id}" for each in others)
        raise ConflictError(
            f"These processes still use the lake as it was before: {names}. Stop them first. One "
            "that was killed is forgotten after TRACE_PLATFORM_PIN_LIFETIME."
        )
    erasures = [*records.all_records(lake.store), *exported]
    recovery.forget_versions(lake.database)
    lake.catalog.heartbeat("maintenance")
    return Restored(rebuild(lake, options), erase.apply(lake, erasures, options))
