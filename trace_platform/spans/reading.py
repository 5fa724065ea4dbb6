"""Reading `trace_spans` so that a span sent again counts once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.spans import duplicates
from trace_platform.spans.time_index import Location
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Expression, OneOf
from trace_platform.storage.scan.plan import ScanPlan, prune_groups
from trace_platform.storage.scan.pruning import file_may_match
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

KEY = TRACE_SPANS.maintenance.key


def plan_traces(
    reader: Scanner, snapshot: Snapshot, ids: Sequence[str], location: Location, *more: Expression
) -> ScanPlan:
    """The row groups that may hold these traces. Each file is probed for its own candidates."""
    everyone = OneOf("trace_id", ids)
    if all(len(some) == len(ids) for some in location.candidates.values()):
        return reader.plan(snapshot, everyone, *more, among=location.candidates)
    with stage("prune"):
        probes: dict[DataFile, Expression] = {}
        for file, some in location.candidates.items():
            probe = everyone if len(some) == len(ids) else OneOf("trace_id", some)
            if all(file_may_match(each, file) for each in (probe, *more)):
                probes[file] = probe
        footers = reader.footers(snapshot.table, list(probes))
        parts = [
            prune_groups(file, footer, (probe, *more))
            for (file, probe), footer in zip(probes.items(), footers, strict=True)
        ]
    return ScanPlan(
        snapshot, (everyone, *more), len(probes), [part for part in parts if part.groups]
    )


def read_distinct(reader: Scanner, plan: ScanPlan, columns: Sequence[str]) -> pa.Table:
    """Some columns of the plan's spans, each span once.

    A repeat shares its trace id and start time, so filters on those keep or drop all its copies.
    """
    rows = reader.read(plan, [*{*columns, *KEY}])
    with stage("execute"):
        suspects = duplicates.collisions(rows, KEY)
    if not len(suspects):
        return rows.select(columns)

    # Only whole rows can tell a repeat from another span with the same ids.
    probe = OneOf("trace_id", rows["trace_id"].take(suspects).unique().to_pylist())
    span_ids = rows["span_id"].take(suspects).unique()
    kept = [*dict.fromkeys([*columns, VERSION_COLUMN])]
    again, digests = [], []
    # Whole rows can be very large, so only their digests are held.
    for whole in reader.batches(plan.narrowed(probe)):
        with stage("execute"):
            again.append(whole.select(kept))
            digests.append(duplicates.digests(whole, pc.is_in(whole["span_id"], span_ids)))
    with stage("execute"):
        firsts = duplicates.first_copies(pa.concat_tables(again), np.concatenate(digests))
        others = rows.select(columns).filter(pc.invert(matches(rows, probe)))
    return pa.concat_tables([others, firsts.select(columns)])
