"""Whether a derived table holds what its function gives for the spans that it claims to cover."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.watermarks import covered_version, invalidated_days, outdated_days
from trace_platform.derive.rollups import add_by, with_columns
from trace_platform.lake import Lake
from trace_platform.runtime import Platform
from trace_platform.spans.canaries import is_users_day
from trace_platform.storage.delta.files import NO_DAY
from trace_platform.storage.scan.expressions import Between, Committed
from trace_platform.storage.scan.pruning import file_may_match
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY, HOUR, MINUTE

_MOST_SLICES = 16
_OVERDRAFT = 10
"""A rollup's hour cannot be divided by trace, so the first may be this many times the sample."""


def check_derived(platform: Platform, derivation: Derivation) -> Verdict:
    lake, name = platform.lake, derivation.table.name
    if not (days := _comparable_days(lake, derivation)):
        return skipped("no spans have been derived")
    violations, slices, rows = [], 0, 0
    for piece in _sample(lake, derivation, days):
        stored, expected = _both_sides(lake, derivation, piece)
        slices, rows = slices + 1, rows + len(expected)
        if fault := _difference(stored, expected):
            start, end = (times.rfc3339(times.from_micros(t)) for t in (piece.start, piece.end))
            violations.append(Violation(f"{start} to {end}", fault))
    figures = {
        "sample_size": rows,
        "slices": slices,
        "rows_compared": rows,
        "offending_slices": len(violations),
    }
    if not slices:
        detail = (
            "Nothing was compared, since each sampled hour has too many spans. "
            "Raise TRACE_PLATFORM_GATE_SAMPLE_SPANS."
        )
        return Verdict(passed=False, detail=detail, figures=figures, only_warns=True)
    if not violations:
        detail = f"{rows:,} rows in {slices} slices are what the spans give."
        return Verdict(passed=True, detail=detail, figures=figures)
    detail = (
        f"{name} disagrees with the spans in {len(violations)} of {slices} slices: "
        f"{violations[0]}. "
        "Backfill those dates in Dagster, or run `trace-platform rebuild`."
    )
    return Verdict(passed=False, detail=detail, figures=figures, violations=violations)


def _comparable_days(lake: Lake, derivation: Derivation) -> list[int]:
    """Newest first. Dates that await deriving again are left out: queries do not trust them."""
    spans, derived = lake.catalog.snapshot(TRACE_SPANS), lake.catalog.snapshot(derivation.table)
    covered = covered_version(derived)
    days = {*(spans.partitions if covered >= 0 else ()), *derived.partitions}
    days -= invalidated_days(spans, covered) | outdated_days(spans, derived) | {NO_DAY}
    days -= sealed_days(derived)  # Their spans are gone, so there is nothing to compare with.
    return sorted(filter(is_users_day, days), reverse=True)


def _sample(lake: Lake, derivation: Derivation, days: list[int]) -> Iterator[NewSpans]:
    """Whole dates while they are small, else an hour of each: the newest, then random ones."""
    spans, most = lake.catalog.snapshot(TRACE_SPANS), lake.settings.gate_sample_spans
    covered = Committed(-1, covered_version(lake.catalog.snapshot(derivation.table)))
    others = random.sample(days[1:], min(len(days), _MOST_SLICES) - 1)
    room = most
    for day in (days[0], *others):
        piece = NewSpans(lake.spans, spans, covered, day * DAY, (day + 1) * DAY)
        files = list(spans.partitions[day].files.values()) if day in spans.partitions else []
        if (size := sum(file.rows or 0 for file in files)) > room:
            file = random.choice([each for each in files if file_may_match(covered, each)] or files)
            hour = random.randint(*file.time_span(TRACE_SPANS)) // HOUR * HOUR
            piece = replace(piece, start=hour, end=hour + HOUR)
            piece, size = _narrowed(piece, derivation, room)
        if size <= (_OVERDRAFT * most if room == most else room):
            yield piece
            if (room := room - size) <= 0:
                return


def _narrowed(hour: NewSpans, derivation: Derivation, room: int) -> tuple[NewSpans, int]:
    """A part of the hour that fits, if there is one, and about how many spans it reads."""
    if (size := hour.plan().rows) <= room:
        return hour, size
    if derivation.additive:
        # Only files that are not yet compacted can be pruned by minute.
        start = hour.start + random.randrange(60) * MINUTE
        minute = replace(hour, start=start, end=start + MINUTE)
        smaller = minute.plan().rows
        return (minute, smaller) if 0 < 2 * smaller < size else (hour, size)
    width = max(1, 16**32 * room // size)
    low = random.randrange(16**32 - width)
    return replace(hour, filters=[Between("trace_id", f"{low:032x}", f"{low + width:032x}")]), room


def _both_sides(lake: Lake, derivation: Derivation, piece: NewSpans) -> tuple[pa.Table, pa.Table]:
    table = derivation.table
    columns = [name for name in table.file_schema.names if name != VERSION_COLUMN]
    window = Between(table.time_column, piece.start, piece.end)
    plan = lake.scanner.plan(lake.catalog.snapshot(table), window, *piece.filters)
    empty = table.file_schema.empty_table().select(columns)
    sides = [
        pa.concat_tables(
            _hashed(derivation, rows.select(columns).cast(empty.schema))
            for rows in chain([empty], pieces)
        )
        for pieces in (
            lake.scanner.batches(plan, columns),
            Deriver(lake.spans, derivation).rows(piece),
        )
    ]
    if derivation.additive:
        if piece.end - piece.start < HOUR:
            sides = [rows.filter(pc.starts_with(rows["grain"], "minute")) for rows in sides]
        if "overflow" in columns and any(pc.any(rows["overflow"]).as_py() for rows in sides):
            # Which names share the overflow row depends on the order in which they came.
            sides = [_without_names(rows) for rows in sides]
        sides = [add_by(rows, table.maintenance.key) for rows in sides]
    return sides[0], sides[1]


def _hashed(derivation: Derivation, rows: pa.Table) -> pa.Table:
    """Content is compared by its hash, since a sample's prompts need not fit in memory."""
    if not derivation.content:
        return rows
    hashes = pl.DataFrame(rows.select(derivation.content.columns)).hash_rows()
    return rows.drop_columns(derivation.content.columns).append_column("content", hashes.to_arrow())


def _without_names(rows: pa.Table) -> pa.Table:
    names, flags = pa.nulls(len(rows), pa.string()), pa.repeat(False, len(rows))
    return with_columns(rows, span_name=names, overflow=flags)


def _difference(stored: pa.Table, expected: pa.Table) -> str | None:
    order = [(f.name, "ascending") for f in stored.schema if not pa.types.is_nested(f.type)]
    if stored.sort_by(order).equals(expected.sort_by(order)):
        return None
    # Slower, but it takes NaN as equal to itself, and does not depend on how ties were sorted.
    ours, true = (Counter(map(repr, rows.to_pylist())) for rows in (stored, expected))
    if ours == true:
        return None
    wrong, lacking = (ours - true).total(), (true - ours).total()
    return f"has {wrong:,} rows that the spans do not give, and lacks {lacking:,} that they do"
