"""OTLP requests to rows of `trace_spans`, a column at a time."""

import binascii
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import wire
from trace_platform.ingest.attributes import Attributes, Flaw, ValueBudget
from trace_platform.ingest.rejection import STAND_IN_TRACE_ID
from trace_platform.storage.parquet.ordering import sort_order
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.trace_spans import EVENT, LINK, TRACE_SPANS, UNKNOWN_SERVICE

MAX_DATES_PER_REQUEST = 400
"""Each date costs a file, so a sender with a wild clock must not be able to ask for thousands."""
MAX_COPIED_BYTES = 512 * 2**20
_MOST_REASONS, _LONGEST_REASON = 5, 300
_NS_PER_DAY = 86_400 * 10**9

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Flaws = NDArray[np.uint8]


@dataclass(frozen=True)
class IngestResult:
    """What became of one request's spans."""

    accepted: int
    rejected: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Decoded:
    """Requests as rows to write, and an answer for each request."""

    spans: pa.Table
    """The accepted spans of all the requests, in the order that a file holds them."""
    results: list[IngestResult]


def decode(payloads: Sequence[bytes], most_parts: int | None = None) -> Decoded:
    """Decode serialized requests together: the cost of a call is mostly fixed.

    Together they must keep to the limits of one request, and to `most_parts` resources, scopes,
    spans, events and links.
    """
    requests, budget = wire.parse(payloads, most_parts), ValueBudget()
    resources = requests.values
    scopes = resources.field("scope_spans").values
    spans = scopes.field("spans").values
    scope_of = _parents(scopes.field("spans"))
    resource_of = _parents(resources.field("scope_spans"))[scope_of]
    request_of = _parents(requests)[resource_of]

    start = spans.field("start_time_unix_nano").to_numpy()
    resource_columns, resource_flaws = _resource_columns(resources.field("resource"), budget)
    scope_columns, scope_flaws = _scope_columns(scopes.field("scope"), budget)
    shared_fields = _shared_fields(resources, scopes)
    _require_room(
        (resource_columns.values(), resource_of),
        ([*scope_columns.values(), shared_fields], scope_of),
    )
    events = _Items(spans.field("events"), EVENT, _event_fields(spans, start), budget)
    links = _Items(spans.field("links"), LINK, _link_fields(spans), budget)
    attributes = Attributes(spans.field("attributes"), budget)
    status, parent = spans.field("status"), spans.field("parent_span_id")
    is_root = pc.is_in(parent, pa.array([b"", bytes(8)]))
    columns = {
        "trace_id": _hex(spans.field("trace_id")),
        "span_id": _hex(spans.field("span_id")),
        "parent_span_id": pc.if_else(is_root, None, _hex(parent)),
        "span_name": spans.field("name"),
        "span_kind": spans.field("kind"),
        "start_time": pa.array((start // 1000).astype(np.int64), TIMESTAMP),
        "start_time_nanos": pa.array((start % 1000).astype(np.int32)),
        # Unsigned subtraction wraps, and so does the addition that gives the end back.
        "duration_ns": (spans.field("end_time_unix_nano").to_numpy() - start).view(np.int64),
        "status_code": pc.struct_field(status, "code").fill_null(0),
        "status_message": pc.struct_field(status, "message"),
        "trace_state": spans.field("trace_state"),
        "flags": spans.field("flags").cast(pa.int64()),
        "other_fields": _other_fields(shared_fields, scope_of, spans),
        "commit_version": pa.nulls(len(spans), pa.int64()),
        "service_name": resource_columns.pop("service_name").take(resource_of),
    }

    flaws = attributes.flaws | events.flaws | links.flaws
    flaws |= resource_flaws[resource_of] | scope_flaws[scope_of]
    bad_references = _bad_length(parent, 8)
    linked = spans.field("links").values
    bad_link_ids = _bad_length(linked.field("trace_id"), 16) | _bad_length(
        linked.field("span_id"), 8
    )
    bad_references[_parents(spans.field("links"))[bad_link_ids]] = True
    faults = {
        "a trace id must be 16 bytes, not all zero": _bad_ids(spans.field("trace_id"), 16),
        "a span id must be 8 bytes, not all zero": _bad_ids(spans.field("span_id"), 8),
        "a parent's or link's id must be empty or of full length": bad_references,
        **{flaw.reason: flaws & flaw.value != 0 for flaw in Flaw},
        f"a request may cover at most {MAX_DATES_PER_REQUEST} dates": _past_date_limit(
            start, request_of
        ),
    }
    bad = np.logical_or.reduce(list(faults.values()))

    # The wide columns are gathered once, straight into the order that the writer wants.
    narrow = pa.table(columns)
    order = sort_order(narrow.select(TRACE_SPANS.profile.sort_by))
    order = order[~bad[order]]
    columns = dict(zip(columns, narrow.take(order).columns, strict=True))
    columns["attributes"], columns["attribute_types"] = attributes.columns(order)
    columns["events"], columns["links"] = events.column(order), links.column(order)
    for shared, owners in (
        (resource_columns, resource_of[order]),
        (scope_columns, scope_of[order]),
    ):
        columns |= {name: values.take(owners) for name, values in shared.items()}
    table = pa.Table.from_pydict(columns, schema=TRACE_SPANS.file_schema)
    return Decoded(table, _results(len(payloads), request_of, bad, faults, spans))


def _results(
    count: int, request_of: Indices, bad: Mask, faults: dict[str, Mask], spans: pa.StructArray
) -> list[IngestResult]:
    accepted = np.bincount(request_of[~bad], minlength=count).tolist()
    rejected = np.bincount(request_of[bad], minlength=count).tolist()
    reasons: list[list[str]] = [[] for _ in range(count)]
    is_stand_in = pc.equal(spans.field("trace_id"), STAND_IN_TRACE_ID).to_numpy(False)
    for reason, mask in faults.items():
        for request in np.unique(request_of[mask & ~is_stand_in]):
            reasons[request].append(reason)
    stated = spans.field("name").filter(is_stand_in).to_pylist()
    for request, reason in zip(request_of[is_stand_in].tolist(), stated, strict=True):
        if len(reasons[request]) < _MOST_REASONS and reason not in reasons[request]:
            reasons[request].append(reason[:_LONGEST_REASON])
    return [IngestResult(accepted[i], rejected[i], "; ".join(reasons[i])) for i in range(count)]


def _parents(lists: pa.ListArray) -> Indices:
    return np.repeat(np.arange(len(lists)), wire.lengths(lists))


def _hex(ids: pa.BinaryArray) -> pa.StringArray:
    if not len(ids):
        return pa.array([], pa.string())
    _, offsets, data = ids.buffers()
    doubled = np.frombuffer(offsets, np.int32, len(ids) + 1, ids.offset * 4) * 2
    digits = binascii.hexlify(data or b"")
    return pa.StringArray.from_buffers(len(ids), pa.py_buffer(doubled), pa.py_buffer(digits))


def _bad_ids(ids: pa.BinaryArray, size: int) -> Mask:
    bad = pc.or_(pc.not_equal(pc.binary_length(ids), size), pc.equal(ids, bytes(size)))
    return np.asarray(bad.to_numpy(zero_copy_only=False))


def _bad_length(ids: pa.BinaryArray, size: int) -> Mask:
    lengths = pc.binary_length(ids).to_numpy()
    return np.asarray((lengths != 0) & (lengths != size))


def _require_room(*copied: tuple[Iterable[pa.Array], Indices]) -> None:
    """Each span gets a copy of its resource and scope, so a small request can be a large table."""
    size = sum(
        int(_sizes(values) @ np.bincount(owners, minlength=len(values)))
        for columns, owners in copied
        for values in columns
    )
    if size > MAX_COPIED_BYTES:
        raise InvalidInputError(
            f"With a copy for each span, the resources and scopes of one request would take over "
            f"{MAX_COPIED_BYTES // 2**20} MiB. Send fewer spans at a time."
        )


def _sizes(values: pa.Array) -> NDArray[np.int64]:
    """About how many bytes each element takes."""
    if pa.types.is_struct(values.type):
        return np.asarray(sum(_sizes(values.field(i)) for i in range(values.type.num_fields)))
    if pa.types.is_nested(values.type):
        running = np.concatenate([[0], np.cumsum(_sizes(values.values))])
        return np.asarray(np.diff(running[values.offsets.to_numpy()]))
    if values.type in (pa.string(), pa.binary()) and values.null_count < len(values):
        lengths: NDArray[np.int64] = (
            pc.binary_length(values).cast(pa.int64()).fill_null(0).to_numpy()
        )
        return lengths
    return np.ones(len(values), np.int64)


def _past_date_limit(start: NDArray[np.uint64], request_of: Indices) -> Mask:
    """Spans outside the dates on which their request has the most."""
    bad = np.zeros(len(start), dtype=bool)
    days = start // _NS_PER_DAY
    if len(days) and days.max() - days.min() >= MAX_DATES_PER_REQUEST:
        for rows in np.split(np.arange(len(days)), np.flatnonzero(np.diff(request_of)) + 1):
            distinct, counts = np.unique(days[rows], return_counts=True)
            kept = distinct[np.argsort(-counts, kind="stable")[:MAX_DATES_PER_REQUEST]]
            bad[rows] = ~np.isin(days[rows], kept)
    return bad


def _resource_columns(
    resource: pa.StructArray, budget: ValueBudget
) -> tuple[dict[str, pa.Array], Flaws]:
    attributes = Attributes(resource.field("attributes"), budget)
    values, types = attributes.columns()

    def get(key: str) -> pa.Array:
        return pc.map_lookup(values, key, "last")

    columns = {
        "service_name": get("service.name").fill_null(UNKNOWN_SERVICE),
        "service_namespace": get("service.namespace"),
        "service_version": get("service.version"),
        "service_instance_id": get("service.instance.id"),
        "deployment_environment": pc.coalesce(
            get("deployment.environment.name"), get("deployment.environment")
        ),
        "resource_attributes": values,
        "resource_attribute_types": pc.if_else(resource.is_valid(), types, None),
    }
    return columns, attributes.flaws


def _scope_columns(scope: pa.StructArray, budget: ValueBudget) -> tuple[dict[str, pa.Array], Flaws]:
    attributes = Attributes(scope.field("attributes"), budget)
    values, types = attributes.columns()
    columns = {
        "scope_name": pc.struct_field(scope, "name"),
        "scope_version": pc.struct_field(scope, "version"),
        "scope_attributes": values,
        "scope_attribute_types": types,
    }
    return columns, attributes.flaws


def _event_fields(spans: pa.StructArray, start: NDArray[np.uint64]) -> list[pa.Array]:
    events = spans.field("events").values
    offset = events.field("time_unix_nano").to_numpy() - start[_parents(spans.field("events"))]
    return [pa.array(offset.view(np.int64)), events.field("name")]


def _link_fields(spans: pa.StructArray) -> list[pa.Array]:
    links = spans.field("links").values
    ids = [_hex(links.field("trace_id")), _hex(links.field("span_id"))]
    return [*ids, links.field("trace_state"), links.field("flags").cast(pa.int64())]


class _Items:
    """Turns the spans' events, or their links, into a column. `leading` are their first fields."""

    def __init__(
        self, lists: pa.ListArray, item: pa.StructType, leading: list[pa.Array], budget: ValueBudget
    ) -> None:
        self._item, self._leading = item, leading
        self._attributes = Attributes(lists.values.field("attributes"), budget)
        self._dropped = lists.values.field("dropped_attributes_count").cast(pa.int64())
        self._numbers = pa.ListArray.from_arrays(lists.offsets, pa.arange(0, len(lists.values)))
        self.flaws: Flaws = np.zeros(len(lists), np.uint8)
        """For each span, those of its items' attributes."""
        flawed = np.flatnonzero(self._attributes.flaws)
        np.bitwise_or.at(self.flaws, _parents(lists)[flawed], self._attributes.flaws[flawed])

    def column(self, rows: Indices) -> pa.ListArray:
        chosen = self._numbers.take(rows)
        at = chosen.values.to_numpy()
        leading = (values.take(at) for values in self._leading)
        fields = [*leading, *self._attributes.columns(at), self._dropped.take(at)]
        items = pa.StructArray.from_arrays(fields, fields=list(self._item))
        return pa.ListArray.from_arrays(chosen.offsets, items)


def _shared_fields(resources: pa.StructArray, scopes: pa.StructArray) -> pa.Array:
    """For each scope, the members of `other_fields` that it and its resource give."""
    resource = resources.field("resource")
    of_resource = _members(
        resource_schema_url=resources.field("schema_url"),
        resource_dropped_attributes=resource.field("dropped_attributes_count"),
        resource_entity_refs=resource.field("entity_refs"),
    )
    of_scope = _members(
        scope_schema_url=scopes.field("schema_url"),
        scope_dropped_attributes=scopes.field("scope").field("dropped_attributes_count"),
    )
    shared = of_resource.take(_parents(resources.field("scope_spans")))
    return _join([shared, of_scope])


def _other_fields(shared: pa.Array, scope_of: Indices, spans: pa.StructArray) -> pa.Array:
    """The seldom-set fields share a column, since each column costs every row group and lookup."""
    names = ("dropped_attributes", "dropped_events", "dropped_links")
    counts = {name: spans.field(f"{name}_count") for name in names}
    if not any(values.to_numpy().any() for values in counts.values()):
        return _documents(shared).take(scope_of)
    return _documents(_join([shared.take(scope_of), _members(**counts)]))


def _documents(members: pa.Array) -> pa.Array:
    document = _join(["{", pc.utf8_slice_codeunits(members, 1), "}"])
    return pc.if_else(pc.equal(members, ""), None, document)


def _members(**fields: pa.Array) -> pa.Array:
    """For each row, `,"name":value` for those of the fields that are set."""
    parts = [pa.repeat("", len(next(iter(fields.values()))))]
    for name, values in fields.items():
        if pa.types.is_list(values.type):
            if len(values.values):
                parts.append(pa.array([_member(name, value) for value in values.to_pylist()]))
        elif any((distinct := values.dictionary_encode()).dictionary.to_pylist()):
            texts = [_member(name, value) for value in distinct.dictionary.to_pylist()]
            parts.append(pa.array(texts).take(distinct.indices))
    return _join(parts)


def _member(name: str, value: object) -> str:
    return f',"{name}":{orjson.dumps(value).decode()}' if value else ""


def _join(parts: Sequence[pa.Array | str]) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
