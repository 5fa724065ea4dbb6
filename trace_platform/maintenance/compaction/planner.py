"""Which files to merge, judged from the Delta log alone.

A *slot* is the rows that may share a file: one partition, and one hour of it where the table says
so. A *run* is what one merge wrote for a slot: sorted files that cover disjoint ranges. An appended
file is a run by itself. A slot is in its final layout when it is one run.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import accumulate

from trace_platform.storage.delta.files import UNVERSIONED, DataFile
from trace_platform.storage.format import RUN_SEPARATOR
from trace_platform.tables.declaration import Merge, Table
from trace_platform.times import DAY, HOUR, MINUTE

Files = Sequence[DataFile]

_SETTLING = 10 * MINUTE
"""How long after a slot's end its spans are still arriving as a matter of course."""
_BATCH_FILES, _BATCH_BYTES = 1024, 32 * 2**20


class CompactionEffort(Enum):
    """How much rewriting a merge may cost for what it gains."""

    TIERED = auto()
    """Rewrite a large run only to triple it, so that a row is rewritten few times."""
    THOROUGH = auto()
    """Leave only a run of several files that would grow by less than a quarter."""
    FINAL = auto()


def run_name(file: DataFile) -> str:
    """A merge starts the names of all its files alike."""
    name = file.path.rpartition("/")[2].removesuffix(".parquet")
    return name.partition(RUN_SEPARATOR)[0] if file.rewrites else file.path


def is_irregular(table: Table, file: DataFile) -> bool:
    """Whether another tool or an older profile wrote the file, or it has rows of another date."""
    first, last = file.time_span(table)
    return (
        (file.profile_version or 0) < table.profile.version
        or file.version == UNVERSIONED
        or not first // DAY == file.day == last // DAY
    )


def merges(
    table: Table, files: Iterable[DataFile], effort: CompactionEffort, now: int
) -> list[Files]:
    """Sets of one date's files to merge next. Their results may call for further merges."""
    if table.maintenance.merge is Merge.INDEX:
        return []
    partitions = defaultdict(list)
    for file in files:
        # A newer release wrote it, and would only have to write it again.
        if (file.profile_version or 0) <= table.profile.version:
            values = tuple(file.partition_values.get(name) for name in table.extra_partitions)
            partitions[values].append(file)
    return [each for some in partitions.values() for each in _merges(table, some, effort, now)]


def _merges(table: Table, files: Files, effort: CompactionEffort, now: int) -> Iterator[Files]:
    width = HOUR if table.maintenance.file_span == "hour" else DAY

    def has_no_slot(file: DataFile) -> bool:
        first, last = file.time_span(table)
        return is_irregular(table, file) or (not file.rewrites and first // width != last // width)

    if any(map(has_no_slot, files)):
        yield from _batches(table, [f for f in files if not f.rewrites or has_no_slot(f)])
        return
    slots = defaultdict(list)
    for file in files:
        slots[file.time_span(table)[0] // width].append(file)
    for slot, members in sorted(slots.items(), reverse=True):
        runs = _worth_merging(table, members, effort, (slot + 1) * width + _SETTLING, now)
        chosen = [file for run in runs for file in run]
        # A large merge reads its sources range by range, which small files do not allow.
        little = table.profile.target_file_rows // 16
        small = [run[0] for run in runs if len(run) == 1 and _weight(table, run) < little]
        gathered = [batch for batch in _batches(table, small) if len(batch) > 8]
        if gathered and _weight(table, chosen) > table.profile.target_file_rows:
            yield from gathered
        elif chosen:
            yield chosen


def _worth_merging(
    table: Table, files: Files, effort: CompactionEffort, settled_at: int, now: int
) -> Sequence[Files]:
    full, merge = table.profile.target_file_rows, table.maintenance.merge
    if effort is not CompactionEffort.FINAL and merge is Merge.KEEP and _in_time_order(table):
        # Such files barely overlap, so merging full ones gains nothing.
        files = [file for file in files if _weight(table, [file]) < full // 2]
    by_name = defaultdict(list)
    for file in files:
        by_name[run_name(file)].append(file)
    runs = sorted(by_name.values(), key=lambda run: _weight(table, run))
    if len(runs) < 2:
        # One append can hold a row twice.
        unmerged = runs and not files[0].rewrites and merge in (Merge.DISTINCT, Merge.LATEST)
        return runs if unmerged and effort is not CompactionEffort.TIERED else []
    settled = now >= settled_at
    # This holds once for each slot: the merge that it brings about is itself after `settled_at`.
    closing = settled and runs[-1][0].modified_ms * 1000 < settled_at
    if effort is CompactionEffort.FINAL or closing:
        return runs
    cheap, growth = (
        (full, 1.25) if settled or effort is CompactionEffort.THOROUGH else (full // 8, 3)
    )
    sizes = [_weight(table, run) for run in runs]
    for count, total in reversed(list(enumerate(accumulate(sizes), 1))[1:]):
        if sizes[count - 1] <= cheap or total >= growth * sizes[count - 1]:
            return runs[:count]
    return []


def _batches(table: Table, files: Files) -> Iterator[Files]:
    """Neighbours in time, few enough to be read in one go."""
    batch: list[DataFile] = []
    rows = size = 0
    for file in sorted(files, key=lambda file: file.time_span(table)):
        rows, size = rows + _weight(table, [file]), size + file.size
        if batch and (
            rows > table.profile.target_file_rows // 2
            or size > _BATCH_BYTES
            or len(batch) >= _BATCH_FILES
        ):
            yield batch
            batch, rows, size = [], _weight(table, [file]), file.size
        batch.append(file)
    if batch:
        yield batch


def _in_time_order(table: Table) -> bool:
    return table.profile.sort_by[:1] == (table.time_column,)


def _weight(table: Table, files: Files) -> int:
    """The files' size in rows. Large rows count for more, so that a full file weighs the same."""
    row_bytes = table.profile.target_file_bytes / table.profile.target_file_rows
    return sum(max(_rows(file), int((file.decoded_bytes or 0) / row_bytes)) for file in files)


def _rows(file: DataFile) -> int:
    # Other tools need not count a file's rows. Some tens of bytes a row is usual.
    return file.size // 50 if file.rows is None else file.rows
