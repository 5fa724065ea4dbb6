"""Rows of spans without some attributes, and with everything else as it was."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.rollups import with_columns
from trace_platform.derive.tables.gen_ai.vocabulary import KEYS
from trace_platform.storage.scan.expressions import Attribute, Compare, Expression, Not, all_of
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS

_RESOURCE_COLUMNS = {
    "service.namespace": "service_namespace",
    "service.version": "service_version",
    "service.instance.id": "service_instance_id",
    "deployment.environment.name": "deployment_environment",
    "deployment.environment": "deployment_environment",
}
"""The resource's attributes that ingest copies into columns of their own."""

_BORROWED_COLUMNS = {
    "user_id": KEYS["user_id"],
    "conversation_id": (*KEYS["conversation_id"], *KEYS["session_id"]),
}
"""The columns that a call with none of these attributes takes from any other span of its trace."""


def borrowing_calls(keys: Sequence[str]) -> dict[str, Expression]:
    """By column of `gen_ai_spans`: the calls whose value may be another span's, under these keys.

    Once that span is gone, nothing tells which of the column's keys it had.
    """
    return {
        column: all_of(
            [
                Compare(column, "exists"),
                *(Not(Attribute(key, "exists", scopes=("span",))) for key in sources),
            ]
        )
        for column, sources in _BORROWED_COLUMNS.items()
        if not set(sources).isdisjoint(keys)
    }


def spans_without(spans: pa.Table, keys: Sequence[str]) -> pa.Table:
    for key in keys:
        if key in _RESOURCE_COLUMNS:
            spans = _without_copies(spans, "resource_attributes", key, [_RESOURCE_COLUMNS[key]])
    return _without(spans, keys)


def calls_without(calls: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Rows of `gen_ai_spans`, also without any column's copy of a value, such as `user_id`."""
    texts = [f.name for f in calls.schema if pa.types.is_string(f.type)]
    copies = [name for name in texts if not name.endswith(("_types", "trace_id", "span_id"))]
    for key in keys:
        for attributes in ("attributes", "resource_attributes"):
            calls = _without_copies(calls, attributes, key, copies)
    return _without(calls, keys)


def _without_copies(rows: pa.Table, attributes: str, key: str, columns: Sequence[str]) -> pa.Table:
    for occurrence in ("first", "last"):
        values = pc.map_lookup(rows[attributes], pa.scalar(key), occurrence)
        for name in columns:
            is_copy = pc.equal(rows[name], values).fill_null(False)
            rows = with_columns(rows, **{name: pc.if_else(is_copy, None, rows[name])})
    return rows


def _without(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    changed = {}
    for names in SCOPE_COLUMNS.values():
        if names[0] in rows.column_names:
            columns = [rows[name].combine_chunks() for name in names]
            if len(names) == 1:
                changed[names[0]] = _items_without(columns[0], keys)
            else:
                changed |= zip(names, _maps_without(columns[0], columns[1], keys), strict=True)
    return with_columns(rows, **changed)


def _items_without(lists: pa.ListArray, keys: Sequence[str]) -> pa.ListArray:
    """Lists of events or of links."""
    items = lists.flatten()
    fields = dict(zip(items.type.names, items.flatten(), strict=True))
    fields["attributes"], fields["attribute_types"] = _maps_without(
        fields["attributes"], fields["attribute_types"], keys
    )
    items = pa.StructArray.from_arrays(
        list(fields.values()), fields=list(items.type), mask=items.is_null()
    )
    offsets = _offsets(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.ListArray.from_arrays(offsets, items, lists.type, mask=lists.is_null())


def _maps_without(
    maps: pa.MapArray, letters: pa.Array, keys: Sequence[str]
) -> tuple[pa.MapArray, pa.Array]:
    """Attributes, and the text that has a letter for the type of each."""
    lists = maps.cast(pa.list_(maps.type.field(0)))
    names, values = lists.flatten().flatten()
    dropped = pc.is_in(names, pa.array(keys, names.type)).to_numpy(zero_copy_only=False)
    if not dropped.any():
        return maps, letters
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    owners = np.repeat(np.arange(len(maps)), lengths)
    places = np.arange(len(owners)) - _offsets(lengths)[owners]
    texts = letters.to_pylist()
    # From the last, so that the places of the earlier ones still hold.
    for row, at in zip(owners[dropped][::-1].tolist(), places[dropped][::-1].tolist(), strict=True):
        if texts[row]:
            texts[row] = texts[row][:at] + texts[row][at + 1 :]
    offsets = _offsets(np.bincount(owners[~dropped], minlength=len(maps)))
    kept = pa.MapArray.from_arrays(
        offsets, names.filter(~dropped), values.filter(~dropped), maps.type, mask=maps.is_null()
    )
    return kept, pa.array(texts, letters.type)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
