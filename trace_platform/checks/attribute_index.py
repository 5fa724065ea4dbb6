"""Whether the attribute index keeps up with compaction, and gives what a scan gives."""

import random
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pyarrow as pa

from trace_platform import times
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.maintenance.tasks.index import unindexed_files
from trace_platform.runtime import Platform
from trace_platform.spans.attribute_index.reader import AttributeIndex
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Attribute
from trace_platform.storage.scan.plan import Part, ScanPlan
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.attribute_arrays import attribute_lists
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX, INDEXED_COLUMNS
from trace_platform.tables.attribute_scopes import SCOPES
from trace_platform.tables.trace_spans import TRACE_SPANS

_SAMPLED_FILES = 3
_ATTRIBUTES_PER_SCOPE = 4


def check_index_freshness(platform: Platform) -> Verdict:
    """Judged from the logs alone."""
    lake, limit = platform.lake, platform.settings.gate_freshness
    spans, index = lake.catalog.snapshot(TRACE_SPANS), lake.catalog.snapshot(ATTRIBUTE_INDEX)
    waiting = [file for day in spans.partitions for file in unindexed_files(spans, index, day)]
    now = times.micros(lake.clock())
    since = min((file.modified_ms * 1000 for file in waiting), default=now)
    lag = timedelta(seconds=max(0, now - since) // times.SECOND)
    detail = f"{len(waiting):,} compacted files await indexing, the oldest for {lag}."
    if not waiting:
        detail = "No compacted file awaits indexing."
    elif lag > limit:
        detail += " See that Dagster runs, or run `trace-platform maintain index`."
    days = sorted({file.day for file in waiting})
    behind = [Violation(str(times.from_day_number(day)), "awaits indexing") for day in days]
    figures = {
        "lag_seconds": lag.total_seconds(),
        "files_to_index": len(waiting),
        "dates_behind": len(behind),
    }
    return Verdict(passed=lag <= limit, detail=detail, figures=figures, violations=behind)


def check_attribute_index(platform: Platform) -> Verdict:
    """Compares the index with one row group of each of a few span files."""
    lake, chance = platform.lake, random.Random()
    with lake.catalog.reading():
        spans = lake.catalog.snapshot(TRACE_SPANS)
        index = AttributeIndex(lake.scanner, lake.catalog.snapshot(ATTRIBUTE_INDEX))
        covered = [file for file in spans.files() if index.covers(file)]
        if not covered:
            return skipped("the index covers no file yet")
        sampled = chance.sample(covered, min(len(covered), _SAMPLED_FILES))
        violations = [
            Violation(file.path, fault)
            for file in sampled
            for fault in _faults(lake.scanner, spans, index, file, chance)
        ]
    if violations:
        detail = "The index differs from the spans. Run `trace-platform rebuild`."
    else:
        detail = f"It agrees with {len(sampled)} of the {len(covered):,} files that it covers."
    figures = {"files_covered": len(covered), "sample_size": len(sampled)}
    return Verdict(passed=not violations, detail=detail, figures=figures, violations=violations)


def _faults(
    scanner: Scanner, spans: Snapshot, index: AttributeIndex, file: DataFile, chance: random.Random
) -> Iterator[str]:
    """They name keys and no values, since reports outlive the erasure of spans."""
    [footer] = scanner.footers(TRACE_SPANS, [file])
    group = chance.randrange(len(footer.rows))
    rows = scanner.read(ScanPlan(spans, (), 1, [Part(file, footer, [group])]))
    first = sum(footer.rows[:group])
    numbers = np.arange(first, first + len(rows))
    tests = list(dict.fromkeys(_sampled_tests(rows, chance)))
    found = index.lookup([file], tests, columns=INDEXED_COLUMNS)[file]
    for test in tests:
        answer = found.matches(test)
        differs = np.isin(numbers, answer.passing) != np.asarray(matches(rows, test))
        if (differs & ~np.isin(numbers, answer.undecided)).any():
            yield f"has other spans with the {test.scopes[0]} attribute {test.key!r}"
    for name in INDEXED_COLUMNS:
        if found.column(name).take(numbers).to_pylist() != rows[name].to_pylist():
            yield f"has other values of {name}"


def _sampled_tests(rows: pa.Table, chance: random.Random) -> Iterator[Attribute]:
    for scope in SCOPES:
        for _, maps, _ in attribute_lists(rows, scope):
            count = len(maps.keys)
            for at in chance.sample(range(count), min(count, _ATTRIBUTES_PER_SCOPE)):
                key, text = maps.keys[at].as_py(), maps.items[at].as_py() or ""
                yield Attribute(key, "exists", scopes=(scope,))
                yield Attribute(key, "text", text, (scope,))
