"""Parquet's split-block bloom filters, probed many at a time. pyarrow can only write them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from trace_platform.storage.parquet.thrift import read_varint

_SALTS = np.array(
    [
        0x47B6137B,
        0x44974D91,
        0x8824AD5B,
        0xA2B7289D,
        0x705495C7,
        0x2DF1424B,
        0x9EFC4947,
        0x5C6BFB31,
    ],
    dtype=np.uint32,
)


def hash_texts(texts: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxh64_intdigest(text.encode()) for text in texts), np.uint64)


@dataclass(frozen=True, slots=True)
class Blooms:
    """One column's filters, one for each row group."""

    blocks: NDArray[np.uint32]
    firsts: NDArray[np.uint64]
    counts: NDArray[np.uint64]

    @classmethod
    def parse(cls, filters: Sequence[memoryview]) -> "Blooms":
        # A header's first field is the length of the bits that follow it, zigzag-encoded.
        bits = [data[-(read_varint(data, 1)[1] >> 1) :] for data in filters]
        counts = np.array([len(data) // 32 for data in bits], dtype=np.uint64)
        blocks = np.frombuffer(b"".join(bits), "<u4").reshape(-1, 8)
        return cls(blocks, np.cumsum(counts) - counts, counts)

    @property
    def size(self) -> int:
        return self.blocks.nbytes + 2 * self.counts.nbytes + 400

    def may_hold(self, groups: NDArray[np.intp], hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """For each pair of a row group and a hash, whether the group may have the value."""
        block = self.firsts[groups] + (((hashes >> 32) * self.counts[groups]) >> 32)
        bit = (hashes.astype(np.uint32)[:, None] * _SALTS) >> 27
        return np.asarray(((self.blocks[block] >> bit) & 1).all(axis=1))
