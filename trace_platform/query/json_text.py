"""JSON written a column at a time, by Arrow's kernels, which run without the GIL.

Each function gives an array of JSON texts. A null stands for a value that is left out.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Texts: TypeAlias = pa.Array
Offsets = NDArray[np.int32]

_BACKSLASH, _QUOTE, _SPACE = b'\\" '


def joined(*parts: Texts | str) -> Texts:
    """The parts end to end; null where any is."""
    for part in parts:
        if not isinstance(part, str) and part.null_count == len(part):
            return part
    return pc.binary_join_element_wise(*parts, "")


def offsets_and_bytes(texts: Texts) -> tuple[Offsets, pa.Buffer]:
    """Arrow's own layout: where each text starts and the last ends, and the bytes counted in."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int32), pa.py_buffer(b"")
    return np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset), data


def escaped(texts: Texts) -> Texts:
    """As they go between the quotes of a JSON string."""
    offsets, data = offsets_and_bytes(texts)
    codes = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    special = codes[(codes < _SPACE) | (codes == _QUOTE) | (codes == _BACKSLASH)]
    # Backslashes have the highest code, and go first, since every escape adds one.
    for code in np.flatnonzero(np.bincount(special))[::-1]:
        texts = pc.replace_substring(texts, chr(code), orjson.dumps(chr(code))[1:-1])
    return texts


def strings(texts: Texts) -> Texts:
    return joined('"', escaped(texts), '"')


def numbers(integers: pa.Array | NDArray[np.integer]) -> Texts:
    return pc.cast(integers, pa.string())


def only(values: pa.Array, where: pa.Array | NDArray[np.bool_]) -> pa.Array:
    """The values, with nulls in the other places."""
    return pc.if_else(where, values, None)


def unless_default(values: pa.Array) -> Texts:
    """Strings or integers, leaving out the empty string and zero."""
    if pa.types.is_string(values.type):
        return strings(only(values, pc.not_equal(values, "")))
    return numbers(only(values, pc.not_equal(values, 0)))


def elements(offsets: Offsets, items: Texts) -> Texts:
    """Each row's items with commas between them; null for a row that has none."""
    lists = pa.ListArray.from_arrays(offsets, items, mask=pa.array(np.diff(offsets) == 0))
    return pc.binary_join(lists, ",")


def arrays(*parts: Texts) -> Texts:
    """For each row, an array of those parts that are not null."""
    return _enclosed("[", [("", part) for part in parts], "]")


def objects(**members: Texts) -> Texts:
    """For each row, an object of those members that are not null."""
    return _enclosed("{", [(f'"{name}":', texts) for name, texts in members.items()], "}")


def _enclosed(opening: str, labelled: Sequence[tuple[str, Texts]], closing: str) -> Texts:
    parts: list[Texts | str] = []
    started = np.zeros(len(labelled[0][1]), np.int8)
    for label, texts in labelled:
        if texts.null_count < len(texts):
            present = texts.is_valid().to_numpy(zero_copy_only=False)
            before = pa.array([label, f",{label}"]).take(pa.array(started, mask=~present))
            parts += [before, texts]
            started |= present
    if not parts:
        return pa.repeat(opening + closing, len(started))
    return pc.binary_join_element_wise(opening, *parts, closing, "", null_handling="replace")
