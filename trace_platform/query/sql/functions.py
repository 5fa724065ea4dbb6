"""In the worker: the functions that we add to SQL. Each works on a whole batch of rows at once."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datafusion import ScalarUDF, udf

from trace_platform.tables.trace_spans import ATTRIBUTES

_TYPE_NAMES = {
    "s": "string",
    "i": "int",
    "d": "double",
    "b": "bool",
    "y": "bytes",
    "j": "json",
    "x": "otlp_json",
    "e": "empty",
    "n": "empty",
}
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class _Function:
    arguments: tuple[pa.DataType, ...]
    result: pa.DataType
    compute: Callable[..., pa.Array]


def functions_among(words: Set[str]) -> Iterator[ScalarUDF]:
    """Those that a statement with these words may call."""
    for name in words & _FUNCTIONS.keys():
        function = _FUNCTIONS[name]
        yield udf(function.compute, list(function.arguments), function.result, "immutable", name)


def _attribute(maps: pa.Array, letters: pa.Array, keys: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The text and type letter of each row's first attribute with that row's key."""
    offsets = maps.offsets.to_numpy()
    rows = np.repeat(np.arange(len(maps)), np.diff(offsets))
    names = maps.keys.slice(offsets[0], len(rows))
    hits = pc.indices_nonzero(pc.equal(names, keys.take(rows))).to_numpy().astype(np.int64)
    entries = np.full(len(maps), -1)
    entries[rows[hits[::-1]]] = hits[::-1] + offsets[0]
    missing = (entries < 0) | maps.is_null().to_numpy(zero_copy_only=False)

    lengths = pc.binary_length(letters).fill_null(0).to_numpy()
    places = entries - offsets[:-1]
    untyped = missing | (places >= lengths)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(maps)], letters.fill_null("")), "")
    every_letter = pa.array(np.frombuffer(joined[0].as_buffer(), "S1"), pa.binary(1))
    found = every_letter.take(pa.array(np.cumsum(lengths) - lengths + places, mask=untyped))
    return maps.items.take(pa.array(entries, mask=missing)), found.cast(pa.string())


def _typed_attribute(accepted: str, result: pa.DataType, *arguments: pa.Array) -> pa.Array:
    texts, letters = _attribute(*arguments)
    return pc.if_else(pc.is_in(letters, pa.array(list(accepted))), texts, _NO_TEXT).cast(result)


def _attribute_type(*arguments: pa.Array) -> pa.Array:
    letters = _attribute(*arguments)[1]
    return pa.array(_TYPE_NAMES.values()).take(pc.index_in(letters, pa.array(list(_TYPE_NAMES))))


def _json_get(result: pa.DataType, documents: pa.Array, paths: pa.Array) -> pa.Array:
    import polars as pl  # It takes long to load, and few statements need it.

    # One path for all rows is the usual case, and is then parsed only once.
    distinct = paths.unique()
    path = pl.lit(distinct[0].as_py(), pl.String) if len(distinct) == 1 else pl.col("path")
    found = pl.col("document").str.json_path_match(path)
    if result == pa.bool_():
        found = pl.when(found.is_in(["true", "false"])).then(found == "true")
    elif result != pa.string():
        found = found.cast(pl.Int64 if result == pa.int64() else pl.Float64, strict=False)
    rows = pl.DataFrame({"document": documents, "path": paths})
    return rows.select(found).to_series().rechunk().to_arrow().cast(result)


def _of_attribute(accepted: str, result: pa.DataType) -> _Function:
    return _Function(_ATTRIBUTE_ARGUMENTS, result, partial(_typed_attribute, accepted, result))


def _of_json(result: pa.DataType) -> _Function:
    return _Function((pa.string(), pa.string()), result, partial(_json_get, result))


_ATTRIBUTE_ARGUMENTS = (ATTRIBUTES, pa.string(), pa.string())
_FUNCTIONS = {
    "attribute_type": _Function(_ATTRIBUTE_ARGUMENTS, pa.string(), _attribute_type),
    "attribute_string": _of_attribute("s", pa.string()),
    "attribute_int": _of_attribute("i", pa.int64()),
    "attribute_double": _of_attribute("id", pa.float64()),
    "attribute_bool": _of_attribute("b", pa.bool_()),
    "json_get": _of_json(pa.string()),
    "json_get_int": _of_json(pa.int64()),
    "json_get_double": _of_json(pa.float64()),
    "json_get_bool": _of_json(pa.bool_()),
}
