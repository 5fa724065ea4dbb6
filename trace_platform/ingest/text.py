"""The encoding of a user's text file."""

import chardet

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
UNICODE_OR_WINDOWS = (*UNICODE, "cp1252")


def detect_encoding(data: bytes, candidates: tuple[str, ...] = UNICODE) -> str:
    """Python's name for the candidate that these bytes are written in; UTF-8 if none fits."""
    found = chardet.detect(
        data,
        include_encodings=candidates,
        no_match_encoding="utf-8",
        max_bytes=len(data) + 1,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"
