"""Rows in CSV as spreadsheets save it: any usual separator, a title above, blank rows between."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from trace_platform.datasets.tabular.columns import fold
from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.datasets.tabular.other_formats import require_csv
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe

MAX_COLUMNS = 2000

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[\r\n]', re.IGNORECASE)
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 2**20
_BATCH_ROWS = 2**14

_Row = tuple[int, list[str]]


class _Header(NamedTuple):
    """A row that may be the header. The likeliest is the greatest."""

    known_names: int
    has_separator: bool
    share_of_rows_as_wide: float
    width: int
    preference: int
    delimiter: str
    line: int
    cells: list[str]
    sampled_lines: list[int]


def read(
    text: str, options: ReadOptions, expected: Sequence[str] = ()
) -> tuple[pa.Table, list[int], str]:
    """The cells as text, the line on which each row starts, and the separator.

    The header is the row most like `expected`, or with none the first that spans the table.
    """
    # The limit is global, and 128 KiB by default: too little for a prompt or a document.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    header = _find_header(text, options, expected)
    named = {at: cell.strip() for at, cell in enumerate(header.cells) if cell.strip()}
    if header.width > MAX_COLUMNS:
        raise InvalidInputError(f"Line {header.line} has more than {MAX_COLUMNS:,} columns.")
    [(name, count)] = Counter(named.values()).most_common(1)
    if count > 1:
        raise InvalidInputError(f"Line {header.line}: the header has {describe(name)} twice.")
    schema = pa.schema(dict.fromkeys(named.values(), pa.string()))
    batches, lines, body = [], list[int](), _body(text, header, max(named) + 1, options)
    while batch := list(itertools.islice(body, _BATCH_ROWS)):
        lines += [line for line, _ in batch]
        options.check_size(rows=len(lines))
        batches.append(pa.record_batch([[row[at] for _, row in batch] for at in named], schema))
    return pa.Table.from_batches(batches, schema), lines, header.delimiter


def _rows(text: str, delimiter: str, first_line: int, **dialect: Any) -> Iterator[_Row]:
    """Rows that are not blank. The lines before the first need not be valid CSV."""
    lines = itertools.islice(io.StringIO(text, newline=""), first_line - 1, None)
    reader, line = csv.reader(lines, delimiter=delimiter, **dialect), first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = str(error).encode("unicode_escape").decode()
        raise InvalidInputError(
            f"Line {line} is not valid CSV ({cause}). Close each quoted value, "
            'and write a quote within one as "".'
        ) from None


def _body(text: str, header: _Header, width: int, options: ReadOptions) -> Iterator[_Row]:
    padded = header.has_separator and all(cell.startswith(" ") for cell in header.cells[1:])
    unnamed = [at for at, cell in enumerate(header.cells) if not cell.strip()]
    rows = _rows(text, header.delimiter, header.line, strict=True, skipinitialspace=padded)
    _, names = next(rows, (0, []))
    for line, cells in rows:
        if width > 1 and cells == names:  # Files joined end to end repeat their header.
            continue
        if len(cells) < width or any(map(str.strip, cells[len(names) :])):
            raise InvalidInputError(
                f"Line {line} has {len(cells)} values, but the header on line {header.line} has "
                f"{width}. Quote values that hold {header.delimiter!r}, or set delimiter or "
                "header_line."
            )
        for at in () if options.ignore_unknown_columns else unnamed:
            if at < len(cells) and cells[at].strip():
                raise InvalidInputError(
                    f"Line {line} has {describe(cells[at])} in column {at + 1}, which has no name "
                    f"on line {header.line}. Name it, or set header_line or ignore_unknown_columns."
                )
        yield line, cells


def _find_header(text: str, options: ReadOptions, expected: Sequence[str]) -> _Header:
    hint, start = _EXCEL_HINT.match(text), text[:_SAMPLE_CHARACTERS]
    first_line = options.header_line or (2 if hint else 1)
    headers, folded = [], set(map(fold, expected))
    for rank, delimiter in enumerate(options.delimiter or (hint[1] if hint else _DELIMITERS)):
        sample: list[_Row] = []
        with contextlib.suppress(InvalidInputError):
            sample += itertools.islice(_rows(start, delimiter, first_line), _SAMPLE_ROWS)
        if not sample:
            continue
        known = [len(folded.intersection(map(fold, cells))) for _, cells in sample]
        at = 0 if options.header_line else _header_index(sample, known)
        line, cells = sample[at]
        as_wide = sum(len(row) == len(cells) for _, row in sample[at:]) / len(sample)
        score = (known[at], len(cells) > 1, as_wide, len(cells), -rank)
        headers.append(_Header(*score, delimiter, line, cells, [line for line, _ in sample]))
    if not headers:
        raise InvalidInputError(f"There is no header on or after line {first_line}.")
    header = max(headers)
    if not (hint or options.delimiter or options.header_line):
        lines = io.StringIO(start, newline="").readlines()
        rows = {line: lines[line - 1].strip() for line in header.sampled_lines}
        require_csv(rows, header.line, header.width, known=header.known_names > 0)
    return header


def _header_index(sample: list[_Row], known: list[int]) -> int:
    if any(known):
        return known.index(max(known))
    widths = Counter(len(cells) for _, cells in sample)
    filled = [sum(1 for cell in cells if cell.strip()) for _, cells in sample]
    fullest = min(max(widths, key=lambda each: (widths[each], each)), max(filled))
    return next(at for at, count in enumerate(filled) if count > fullest / 2)
