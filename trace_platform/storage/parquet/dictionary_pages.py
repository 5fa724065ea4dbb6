"""Reads a column chunk's dictionary without decoding its rows, which pyarrow cannot do.

A text that is not in the dictionary is in no row, and finding that out costs about a twentieth of
decoding the rows.
"""

import pyarrow as pa

from trace_platform.storage.parquet import thrift

_DICTIONARY_PAGE = 2
_DICTIONARY_ENCODINGS = (2, 8)
_CODECS = {"ZSTD": "zstd", "SNAPPY": "snappy"}


def dictionary_bytes(chunk: bytes | memoryview, compression: str) -> bytes | None:
    """Every distinct value of a chunk, each as `as_entry` gives it. None if it does not list all.

    A writer stops using the dictionary when that grows too large, so every page is checked.
    """
    at, pages = 0, []
    while at < len(chunk):
        pages.append(page := thrift.page_at(chunk, at))
        at = page.end
    if not pages or pages[0].kind != _DICTIONARY_PAGE or compression not in _CODECS:
        return None
    if any(page.encoding not in _DICTIONARY_ENCODINGS for page in pages[1:]):
        return None
    stored, size = chunk[pages[0].start : pages[0].end], pages[0].uncompressed_bytes
    return bytes(pa.decompress(stored, size, _CODECS[compression], asbytes=True)) if size else b""


def as_entry(text: str) -> bytes:
    """A text as a dictionary page holds it: its length, then its bytes."""
    encoded = text.encode()
    return len(encoded).to_bytes(4, "little") + encoded
