"""Parquet and Arrow IPC, measured before they are expanded."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.errors import InvalidInputError

_PARQUET = b"PAR1"
_IPC_FILE = b"ARROW1\0\0"
_IPC_STREAM = b"\xff\xff\xff\xff"


def is_arrow(data: bytes) -> bool:
    # A CSV header could begin with Parquet's four letters, but not with its binary fifth byte.
    is_parquet = data.startswith(_PARQUET) and (data.endswith(_PARQUET) or data[4:5] == b"\x15")
    return is_parquet or data.startswith((_IPC_FILE, _IPC_STREAM))


def read(data: bytes, options: ReadOptions) -> pa.StructArray:
    parquet = data.startswith(_PARQUET)
    try:
        schema, batches = _parquet(data, options) if parquet else _ipc(data, options)
        parts, rows, size = [], 0, 0
        for batch in batches:
            rows += batch.num_rows
            options.check_size(rows=rows)
            batch.validate(full=True)
            size += sum(map(_expanded_size, batch.columns))
            options.check_size(size=size)
            parts.append(batch.to_struct_array())
        return pa.concat_arrays(parts) if parts else pa.nulls(0, pa.struct(schema))
    except (pa.ArrowException, OSError, EOFError, ValueError, IndexError, struct.error) as error:
        name = "Parquet" if parquet else "Arrow"
        raise InvalidInputError(f"The {name} data is damaged or cut short: {error!r}") from None


def _parquet(data: bytes, options: ReadOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    metadata = pq.read_metadata(pa.BufferReader(data))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    size = sum(
        max(chunk.total_uncompressed_size, chunk.num_values * max(1, leaf.length))
        for group in groups
        for leaf, chunk in zip(leaves, map(group.column, range(group.num_columns)), strict=True)
    )
    options.check_size(rows=metadata.num_rows, size=size)
    # Text stays in its dictionary until measured: one long value may stand in a million rows.
    paths = [leaf.path for leaf in leaves]
    file = pq.ParquetFile(pa.BufferReader(data), metadata=metadata, read_dictionary=paths)
    # Whole row groups, since each smaller batch would hold its own copy of the dictionary.
    batches = (
        batch
        for index in range(len(groups))
        for batch in file.iter_batches(options.max_rows + 1, row_groups=[index])
    )
    return file.schema_arrow, batches


def _ipc(data: bytes, options: ReadOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if data.startswith(_IPC_STREAM):
        messages = list(pa.ipc.MessageReader.open_stream(data))
        options.check_size(size=sum(map(_stated_size, messages)))
        stream = pa.ipc.open_stream(data)
        return stream.schema, iter(stream)
    options.check_size(size=sum(map(_stated_size, _messages_in_footer(data))))
    file = pa.ipc.open_file(data)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


# pyarrow cannot be asked what a compressed batch will come to, so the few FlatBuffers fields that
# say so are read here. Slot numbers are those of Arrow's File.fbs and Message.fbs.


def _follow(buffer: bytes, at: int) -> int:
    offset: int = struct.unpack_from("<I", buffer, at)[0]
    return at + offset


def _slot(buffer: bytes, table: int, slot: int) -> int | None:
    """Where the table or vector in a table's slot starts."""
    slots = table - struct.unpack_from("<i", buffer, table)[0]
    if 4 + 2 * slot >= struct.unpack_from("<H", buffer, slots)[0]:
        return None
    offset = struct.unpack_from("<H", buffer, slots + 4 + 2 * slot)[0]
    return _follow(buffer, table + offset) if offset else None


def _vector(buffer: bytes, table: int, slot: int, layout: str) -> list[tuple[int, ...]]:
    if (start := _slot(buffer, table, slot)) is None:
        return []
    size = struct.unpack_from("<I", buffer, start)[0] * struct.calcsize(layout)
    return list(struct.iter_unpack(layout, buffer[start + 4 : start + 4 + size]))


def _messages_in_footer(data: bytes) -> Iterator[pa.Message]:
    if not data.endswith(b"ARROW1"):
        raise ValueError("the file has no footer")
    footer = data[-10 - struct.unpack_from("<i", data, len(data) - 10)[0] : -10]
    for slot in (2, 3):  # dictionaries, record batches
        for offset, _, _ in _vector(footer, _follow(footer, 0), slot, "<qi4xq"):
            yield pa.ipc.read_message(pa.py_buffer(data)[offset:])


def _stated_size(message: pa.Message) -> int:
    if message.type not in ("record batch", "dictionary") or message.body is None:
        return 0
    metadata = message.metadata.to_pybytes()
    batch = _slot(metadata, _follow(metadata, 0), 2)
    if batch is not None and message.type == "dictionary":
        batch = _slot(metadata, batch, 1)
    if batch is None or _slot(metadata, batch, 3) is None:  # not compressed
        return int(message.body.size)
    return sum(
        max(length, struct.unpack_from("<q", message.body, offset)[0])
        for offset, length in _vector(metadata, batch, 2, "<qq")
        if length
    )


def _expanded_size(array: pa.Array) -> int:
    """Bytes once dictionaries are decoded and views copied, and at least one for each value."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _expanded_size(array.storage)
    if types.is_dictionary(kind):
        if types.is_primitive(kind.value_type) or types.is_null(kind.value_type):
            return 8 * len(array)
        return len(array) + (pc.sum(_lengths(array.dictionary).take(array.indices)).as_py() or 0)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return len(array) + (pc.sum(_lengths(array)).as_py() or 0)
    if types.is_struct(kind):
        return len(array) + sum(_expanded_size(array.field(at)) for at in range(kind.num_fields))
    if types.is_map(kind) or types.is_list(kind) or types.is_large_list(kind):
        start, end = (array.offsets[at].as_py() for at in (0, -1)) if len(array) else (0, 0)
        return len(array) + _expanded_size(array.values[start:end])
    if types.is_fixed_size_list(kind):
        return len(array) + _expanded_size(array.flatten())
    if types.is_nested(kind):
        raise InvalidInputError(f"The type {str(kind)!r} is not read. Use plain lists or structs.")
    return max(len(array), int(array.nbytes))


def _lengths(array: pa.Array) -> pa.Array:
    if not (types.is_string_view(array.type) or types.is_binary_view(array.type)):
        return pc.binary_length(array)
    # A view is four 32-bit words, and the first is its length.
    words = np.frombuffer(array.buffers()[1] or b"", np.int32, 4 * (array.offset + len(array)))
    return pa.array(words[4 * array.offset :: 4], mask=array.is_null().to_numpy(False))
