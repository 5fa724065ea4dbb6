"""Columns of JSON text that an answer gives as the values they hold, digit for digit."""

from typing import Any, Self

import orjson
import pyarrow as pa


class _Scalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **_: Any) -> orjson.Fragment | None:
        return None if self.value is None else orjson.Fragment(self.value.as_py())


class _Type(pa.ExtensionType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(pa.string(), "trace_platform.json")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls()

    def __arrow_ext_scalar_class__(self) -> type[_Scalar]:
        return _Scalar


_JSON = _Type()


def as_json(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Every text must be valid JSON."""
    return _JSON.wrap_array(texts)
