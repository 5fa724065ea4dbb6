"""The OTLP/JSON of `otlp.py`, written a column at a time. It is the quicker for large traces."""

from collections.abc import Callable, Sequence

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.json_text import (
    Offsets,
    Texts,
    elements,
    joined,
    numbers,
    objects,
    offsets_and_bytes,
    only,
    strings,
    unless_default,
)
from trace_platform.query.render import WrittenArray
from trace_platform.query.traces.otlp import Origin, Origins, python_rows
from trace_platform.query.traces.span_columns import (
    PLAIN_DECIMAL,
    Attributes,
    Columns,
    Nanoseconds,
    Template,
    columns_of,
    each_distinct,
    origins,
    owners,
    pieces,
    starts_and_ends,
    unnested,
    unsigned,
)
from trace_platform.tables.attribute_values import BYTES, DOUBLE, INTEGER, STRING, Json

Writer = Callable[[Columns, Sequence[Origin], NDArray[np.intp]], pa.Array]
"""Writes each of some spans, given their distinct origins and the number of each span's."""

_VALUES = {
    STRING: Template('"value":{"stringValue":"', '"}'),
    INTEGER: Template('"value":{"intValue":"', '"}'),
    BYTES: Template('"value":{"bytesValue":"', '"}'),
    DOUBLE: Template('"value":{"doubleValue":', "}", PLAIN_DECIMAL),
}


def resource_spans(spans: pa.Table) -> list[Json]:
    """Resources and scopes are dictionaries, and each scope's spans a `WrittenArray`."""
    resources = grouped(spans, lambda rows, *_: joined(",", _spans(rows)))
    for resource in resources:
        for scope in resource["scopeSpans"]:
            scope["spans"] = WrittenArray(scope["spans"])
    return resources


def grouped(spans: pa.Table, write: Writer) -> list[Json]:
    """OTLP's resources and scopes. A scope's `spans` are buffers of written spans, end to end."""
    known = Origins()
    for piece in pieces(spans):
        rows = columns_of(piece)
        first_rows, numbered = origins(rows)
        distinct = [known.of(row) for row in python_rows(piece.take(first_rows))]
        # Rows that differ only in a count of dropped things share a scope, and keep their order.
        scopes: dict[int, int] = {}
        firsts = [scopes.setdefault(id(each.scope), at) for at, each in enumerate(distinct)]
        scope_of_row = np.array(firsts)[numbered]
        written = write(rows, distinct, numbered).take(np.argsort(scope_of_row, kind="stable"))
        offsets, data = offsets_and_bytes(written)
        bounds = offsets[np.cumsum([0, *np.bincount(scope_of_row, minlength=len(distinct))])]
        for at in scopes.values():
            distinct[at].scope["spans"].append(memoryview(data)[bounds[at] : bounds[at + 1]])
    return known.resource_spans()


def dropped(spans: Columns, what: str) -> pa.Array:
    """How many attributes, events or links each span's sender dropped."""

    def count(other_fields: str) -> bytes:
        return b"%d" % (orjson.loads(other_fields or "{}").get(f"dropped_{what}") or 0)

    return each_distinct(spans["other_fields"], count).view(pa.string()).cast(pa.int64())


def has_status(spans: Columns) -> pa.Array:
    coded = pc.not_equal(spans["status_code"].fill_null(0), 0)
    return pc.or_(coded, spans["status_message"].is_valid())


def _spans(spans: Columns) -> Texts:
    starts, ends = starts_and_ends(spans)
    status = objects(
        code=unless_default(spans["status_code"]), message=unless_default(spans["status_message"])
    )
    return objects(
        traceId=strings(spans["trace_id"]),
        spanId=strings(spans["span_id"]),
        name=strings(spans["span_name"].fill_null("")),
        kind=numbers(spans["span_kind"].fill_null(0)),
        startTimeUnixNano=strings(numbers(starts)),
        endTimeUnixNano=strings(numbers(ends)),
        parentSpanId=unless_default(spans["parent_span_id"]),
        traceState=unless_default(spans["trace_state"]),
        flags=unless_default(spans["flags"]),
        attributes=_attributes(spans),
        events=_events(spans, starts),
        links=_links(spans),
        droppedAttributesCount=unless_default(dropped(spans, "attributes")),
        droppedEventsCount=unless_default(dropped(spans, "events")),
        droppedLinksCount=unless_default(dropped(spans, "links")),
        status=only(status, has_status(spans)),
    )


def _events(spans: Columns, starts: Nanoseconds) -> Texts:
    offsets, events = unnested(spans["events"])
    written = objects(
        timeUnixNano=strings(numbers(starts[owners(offsets)] + unsigned(events["offset_ns"]))),
        name=unless_default(events["name"]),
        attributes=_attributes(events),
        droppedAttributesCount=unless_default(events["dropped_attributes"]),
    )
    return _unless_empty(offsets, written)


def _links(spans: Columns) -> Texts:
    offsets, links = unnested(spans["links"])
    written = objects(
        traceId=unless_default(links["trace_id"]),
        spanId=unless_default(links["span_id"]),
        traceState=unless_default(links["trace_state"]),
        flags=unless_default(links["flags"]),
        attributes=_attributes(links),
        droppedAttributesCount=unless_default(links["dropped_attributes"]),
    )
    return _unless_empty(offsets, written)


def _attributes(rows: Columns) -> Texts:
    attributes = Attributes.of(rows)
    written = attributes.as_json(_VALUES, lambda value: {} if value is None else {"value": value})
    return _unless_empty(attributes.offsets, written)


def _unless_empty(offsets: Offsets, items: Texts) -> Texts:
    return joined("[", elements(offsets, items), "]")
