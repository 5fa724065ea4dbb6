"""Text that a CSV reader would accept, though it is something else."""

import re
from collections.abc import Mapping

from trace_platform.errors import InvalidInputError

_YAML = "YAML, which is not read. Convert the file to JSON"
_YAML_KEY = r"""[\w"' -]+:(\s.*)?"""
_FENCE = {r"(```|~~~).*": "a Markdown code fence. Keep only what is inside it"}
_ANY_ROW = _FENCE | {
    r"\|?\s*:?-{3,}:?\s*\|.*": "part of a Markdown table. Save the table as CSV",
    r"""[\[{]|\[?\s*\{\s*["'].*\}\s*[,\]]?""": "JSON below other text. Remove the text above it",
    rf"%YAML.*|- +{_YAML_KEY}": _YAML,
}
_HEADER = {
    r"---|- .*|[\w-]+:": _YAML,
    r"<.*>": "XML or HTML, which is not read. Convert the file to JSON or CSV",
    r"(#\s|//).*": "a comment, and not a header. Remove it",
}


def require_csv(rows: Mapping[int, str], header_line: int, columns: int, *, known: bool) -> None:
    """Refuse a file that only passes for CSV. `rows` has the first line of each early row.

    A header that is `known`, by a dataset's column names, is proof enough unless it is fenced.
    """
    if known:
        _refuse({line: text for line, text in rows.items() if line < header_line}, _FENCE)
        return
    _refuse(rows, _ANY_ROW)
    _refuse({header_line: rows[header_line]}, _HEADER)
    table = [text for line, text in rows.items() if line >= header_line]
    if all(re.fullmatch(_YAML_KEY, text) for text in table[:2]):
        raise InvalidInputError(f"Line {header_line} looks like {_YAML}.")
    if columns == 1 and not re.fullmatch(r'"?\w[\w.-]*"?', table[0]):
        raise InvalidInputError(
            f"Line {header_line} is neither JSON nor a CSV header. If the file is one column, "
            "put a one-word name above it, or set delimiter."
        )


def _refuse(rows: Mapping[int, str], causes: Mapping[str, str]) -> None:
    for line, text in rows.items():
        for pattern, cause in causes.items():
            if re.fullmatch(pattern, text):
                raise InvalidInputError(
                    f"Line {line} looks like {cause}. If the file is CSV, set delimiter."
                )
