"""Reading `trace_spans` so that a span sent again counts once."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.lake import repeats
from trace_platform.lake.files import DataFile
from trace_platform.lake.filters import Filter, OneOf, Other
from trace_platform.lake.locator import Location
from trace_platform.lake.plan import Plan, prune_groups
from trace_platform.lake.reader import Reader
from trace_platform.lake.snapshot import Snapshot
from trace_platform.tables.trace_spans import CANARY_DAY, CANARY_SERVICE, TRACE_SPANS
from trace_platform.telemetry.profile import stage

KEY = TRACE_SPANS.maintenance.key


def without_canaries(files: Sequence[DataFile]) -> list[Filter]:
    """Filters for a scan of these files that users will see the results of."""
    needed = any(file.day == CANARY_DAY for file in files)
    return [Other("service_name", CANARY_SERVICE)] if needed else []


def plan_traces(
    reader: Reader, snapshot: Snapshot, ids: Sequence[str], location: Location, *more: Filter
) -> Plan:
    """The row groups that may hold these traces. Each file is probed for its own candidates."""
    everyone = OneOf("trace_id", ids)
    if all(len(some) == len(ids) for some in location.candidates.values()):
        return reader.plan(snapshot, everyone, *more, among=location.candidates)
    with stage("prune"):
        probes: dict[DataFile, Filter] = {}
        for file, some in location.candidates.items():
            probe = everyone if len(some) == len(ids) else OneOf("trace_id", some)
            if all(each.keeps_file(file) for each in (probe, *more)):
                probes[file] = probe
        footers = reader.footers(snapshot.table, list(probes))
        parts = [
            prune_groups(file, footer, (probe, *more))
            for (file, probe), footer in zip(probes.items(), footers, strict=True)
        ]
    return Plan(snapshot, (everyone, *more), len(probes), [part for part in parts if part.groups])


def read_distinct(reader: Reader, plan: Plan, columns: Sequence[str]) -> pa.Table:
    """Some columns of the plan's spans, each span once.

    A repeat shares its trace id and start time, so filters on those keep or drop all its copies.
    """
    return without_repeats(reader, plan, reader.read(plan, [*{*columns, *KEY}]), columns)


def without_repeats(reader: Reader, plan: Plan, rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    """As `read_distinct`, given the plan's rows with at least the columns of `KEY`."""
    with stage("execute"):
        suspects = repeats.collisions(rows, KEY)
    if not len(suspects):
        return rows.select(columns)

    # Only whole rows can tell a repeat from another span with the same ids.
    ids = rows["trace_id"].take(suspects).unique()
    probe = OneOf("trace_id", ids.to_pylist())
    pieces = [rows.filter(pc.invert(pc.is_in(rows["trace_id"], ids))).select(columns)]
    for some in _in_steps(probe.values, int(pc.sum(probe.mask(rows)).as_py())):
        whole = reader.read(plan.narrowed(OneOf("trace_id", some)))
        with stage("execute"):
            pieces.append(repeats.distinct(whole, KEY).select(columns))
    return pa.concat_tables(pieces)


def _in_steps(ids: Sequence[str], spans: int, most: int = 100_000) -> list[Sequence[str]]:
    """Runs of the sorted ids with about `most` spans each, since whole rows are large."""
    step = max(1, len(ids) * most // max(spans, 1))
    return [ids[start : start + step] for start in range(0, len(ids), step)]
