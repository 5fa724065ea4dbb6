"""Which dates of a table have changed since an earlier look, judged from the Delta logs alone."""

from dataclasses import dataclass

from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.spans.canaries import is_users_day
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.files import NO_DAY
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.tables.trace_spans import TRACE_SPANS


@dataclass(frozen=True)
class Position:
    """How far a table had come when it was looked at. The default is before any table."""

    table_id: str = ""
    version: int = -1
    covered_version: int = -1

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Position":
        return cls(snapshot.table_id, snapshot.version, covered_version(snapshot))


def changed_days(catalog: Catalog, table_name: str, since: Position) -> set[int]:
    """The dates that have gained rows, or whose spans were derived, even if into no rows.

    Compaction changes no date, and canaries are left out.
    """
    snapshot = catalog.snapshot(table_name)
    if since.table_id != snapshot.table_id:
        since = Position()
    days = {file.day for file in newer_files(snapshot, since.version)}
    if (covered := covered_version(snapshot)) > since.covered_version:
        spans = newer_files(catalog.snapshot(TRACE_SPANS), since.covered_version)
        days |= {file.day for file in spans if file.version <= covered}
    return set(filter(is_users_day, days - {NO_DAY}))


def oldest_day(catalog: Catalog, not_before: int) -> int | None:
    """The first date that has spans, or rows computed from them."""
    days = (
        day
        for name, handle in catalog.handles.items()
        if handle.table.written_by != "api"
        for day in catalog.snapshot(name).partitions
    )
    return min((day for day in days if day >= not_before), default=None)
