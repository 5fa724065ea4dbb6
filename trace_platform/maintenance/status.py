"""The state of every table, lease and reader."""

from dataclasses import dataclass
from datetime import date, datetime

from trace_platform import times
from trace_platform.derive.engine.update import is_behind
from trace_platform.lake import Lake
from trace_platform.maintenance.retention_periods import retention_of
from trace_platform.maintenance.tasks import derive
from trace_platform.postgres import leases, pins, state
from trace_platform.storage.delta.files import NO_DAY


@dataclass(frozen=True, kw_only=True)
class TableStatus:
    """One table's line in `trace-platform status`."""

    name: str
    version: int
    epoch: int | None
    """None where Postgres has not heard of the table."""
    oldest_kept_version: int | None
    checkpoint_version: int | None
    dates: int
    files: int
    unmerged_files: int
    """Appended, and not rewritten since."""
    rows: int
    bytes: int
    behind: bool | None
    """For a derived table, whether spans await it."""
    retention: str | None


@dataclass(frozen=True, kw_only=True)
class LeaseStatus:
    """A lease that some task holds now."""

    table: str
    date: date | None
    task: str
    owner: str
    token: int
    acquired_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class LakeStatus:
    """All that `trace-platform status` shows."""

    lake: str
    tables: list[TableStatus]
    leases: list[LeaseStatus]
    readers: list[pins.PinHolder]


def lake_status(lake: Lake) -> LakeStatus:
    states = state.table_states(lake.database)
    held = [
        LeaseStatus(
            table=lease.table,
            date=None
            if lease.day is None or lease.day == NO_DAY
            else times.from_day_number(lease.day),
            task=lease.task,
            owner=lease.owner,
            token=lease.token,
            acquired_at=lease.acquired_at,
            expires_at=lease.expires_at,
        )
        for lease in leases.live_leases(lake.database)
    ]
    return LakeStatus(
        lake.store.url,
        [_table(lake, name, states) for name in lake.catalog.handles],
        held,
        [reader for reader in pins.live_readers(lake.database) if reader.id != lake.pins.reader_id],
    )


def _table(lake: Lake, name: str, states: dict[str, state.TableState]) -> TableStatus:
    snapshot, checkpoint = (
        lake.catalog.snapshot(name),
        lake.catalog.handle(name).log.pointed_version(),
    )
    known, retention = states.get(snapshot.table_id), retention_of(lake, snapshot.table)
    return TableStatus(
        name=name,
        version=snapshot.version,
        epoch=known.refresh_epoch if known else None,
        oldest_kept_version=known.oldest_kept_version if known else None,
        checkpoint_version=checkpoint,
        dates=len(snapshot.partitions),
        files=snapshot.file_count,
        unmerged_files=sum(not file.rewrites for file in snapshot.files()),
        rows=snapshot.row_count,
        bytes=snapshot.size,
        behind=is_behind(lake.catalog, name) if derive.applies(snapshot.table) else None,
        retention=times.format_duration(retention) if retention else None,
    )
