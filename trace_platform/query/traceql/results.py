"""A search's span sets as Arrow columns: each trace's sets, with their first spans."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.traceql.evaluation.batch import COLUMNS, SpanBatch
from trace_platform.query.traceql.evaluation.span_sets import SpanSets
from trace_platform.query.traceql.evaluation.values import Indices, Values, as_mask
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.syntax import Field, Stage
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.trace_spans import ATTRIBUTES

_ATTRIBUTE_FIELDS = (("attributes", ATTRIBUTES), ("attribute_types", pa.string()))
SPAN = pa.struct(
    [
        *((name, pa.string()) for name in ("span_id", "name", "service")),
        ("start_time", TIMESTAMP),
        ("start_time_nanos", pa.int32()),
        ("duration_ns", pa.int64()),
        *_ATTRIBUTE_FIELDS,
    ]
)
SPAN_SET = pa.struct([("matched", pa.int64()), ("spans", pa.list_(SPAN)), *_ATTRIBUTE_FIELDS])
SCHEMA = pa.schema([("matched", pa.int64()), ("span_sets", pa.list_(SPAN_SET))])
"""What a TraceQL search adds to a trace's summary."""
SPAN_COLUMNS = (
    *("span_id", COLUMNS[syntax.NAME], COLUMNS[syntax.SERVICE]),
    *("start_time", "start_time_nanos", "duration_ns"),
)
MAX_SETS_PER_TRACE = 1000

_NOT_REPEATED = (syntax.NAME, syntax.DURATION, syntax.SPAN_ID, syntax.IS_ROOT)


def shown_fields(stage: Stage) -> list[Field]:
    """The fields that a query names, and that a span's row does not have anyway."""
    fields = syntax.fields_of(stage)
    return [each for each in fields if each not in _NOT_REPEATED and each.scope != "trace"]


def span_set_rows(
    spans: SpanBatch, sets: SpanSets, fields: Sequence[Field], spans_per_set: int
) -> pa.Table:
    """`trace_id` and the columns of `SCHEMA`, for each trace with a span left.

    Spans go by their starts, and sets by their first spans.
    """
    rows = np.flatnonzero(sets.kept)
    keys = pa.table({"start": spans.start_nanos[rows], "id": spans.column("span_id").take(rows)})
    rows = rows[pc.sort_indices(keys, [("start", "ascending"), ("id", "ascending")]).to_numpy()]
    first_places = np.full(sets.count, len(rows))
    np.minimum.at(first_places, sets.sets[rows], np.arange(len(rows)))
    rows = rows[np.lexsort((first_places[sets.sets[rows]], spans.traces[rows]))]

    set_starts, matched = _runs(sets.sets[rows])
    trace_starts, set_counts = _runs(spans.traces[rows[set_starts]])
    totals = np.add.reduceat(matched, trace_starts) if len(rows) else matched
    ids = spans.column("trace_id").take(rows[set_starts[trace_starts]])
    listed, set_offsets = _heads(trace_starts, set_counts, MAX_SETS_PER_TRACE)
    set_starts, matched = set_starts[listed], matched[listed]
    shown, span_offsets = _heads(set_starts, matched, spans_per_set)
    shown = rows[shown]

    columns = [spans.column(name).take(shown) for name in SPAN_COLUMNS]
    attributes = _attributes([(field.name, spans.field(field)) for field in fields], shown)
    structs = pa.StructArray.from_arrays([*columns, *attributes], fields=list(SPAN))
    of_sets = [matched, pa.ListArray.from_arrays(span_offsets, structs)]
    of_sets += _attributes(list(dict(sets.labels).items()), rows[set_starts])
    structs = pa.StructArray.from_arrays(of_sets, fields=list(SPAN_SET))
    span_sets = pa.ListArray.from_arrays(set_offsets, structs)
    return pa.table([ids, totals, span_sets], ["trace_id", *SCHEMA.names])


def _runs(values: Indices) -> tuple[Indices, Indices]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return starts, np.diff(starts, append=len(values))


def _heads(starts: Indices, lengths: Indices, limit: int) -> tuple[Indices, pa.Array]:
    """The places of each run's first few, and the offsets that make lists of them."""
    lengths = np.minimum(lengths, limit)
    offsets = np.append(0, np.cumsum(lengths))
    places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return places, pa.array(offsets, pa.int32())


def _attributes(named: Sequence[tuple[str, Values]], rows: Indices) -> list[pa.Array]:
    """For each row, a map of the values that are not nil, and their type letters."""
    rendered = [values.take(rows).rendered() for _, values in named]
    empty = pa.array([], pa.struct([("text", pa.string()), ("type", pa.string())]))
    texts, letters = pa.concat_arrays([empty, *rendered]).flatten()
    owners, keys = np.nonzero(as_mask(texts.is_valid()).reshape(len(named), len(rows)).T)
    at = keys * len(rows) + owners
    offsets = pa.array(np.searchsorted(owners, np.arange(len(rows) + 1)), pa.int32())
    names = pa.array([name for name, _ in named], pa.string()).take(keys)
    return [
        pa.MapArray.from_arrays(offsets, names, texts.take(at), type=ATTRIBUTES),
        pc.binary_join(pa.ListArray.from_arrays(offsets, letters.take(at)), ""),
    ]
