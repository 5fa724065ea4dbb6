"""Rows in CSV as spreadsheets save it: any usual separator, a title above, blank rows between."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe
from trace_platform.ingest.tabular.columns import fold
from trace_platform.ingest.tabular.options import ReadOptions

MAX_COLUMNS = 2000

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[\r\n]', re.IGNORECASE)
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 2**20
_BATCH_ROWS = 2**14

_Row = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class CsvRows:
    """Every cell is text. `lines` holds the line on which each row starts."""

    names: list[str]
    columns: list[pa.Array]
    lines: list[int]
    delimiter: str


@dataclass(frozen=True, slots=True)
class _Header:
    delimiter: str
    line: int
    cells: list[str]
    score: tuple[float, ...]


def read(text: str, options: ReadOptions, expected: Sequence[str] = ()) -> CsvRows:
    """The header is the row most like `expected`, or with none the first that spans the table."""
    # The limit is global, and 128 KiB by default: too little for a prompt or a document.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    header = _find_header(text, options, expected)
    named = {at: cell.strip() for at, cell in enumerate(header.cells) if cell.strip()}
    if len(header.cells) > MAX_COLUMNS:
        raise InvalidInputError(f"Line {header.line} has more than {MAX_COLUMNS:,} columns.")
    [(name, count)] = Counter(named.values()).most_common(1)
    if count > 1:
        raise InvalidInputError(f"Line {header.line}: the header has {describe(name)} twice.")

    chunks: dict[int, list[pa.Array]] = {at: [pa.array([], pa.string())] for at in named}
    lines: list[int] = []
    body = _body(text, header, options)
    while batch := list(itertools.islice(body, _BATCH_ROWS)):
        lines += [line for line, _ in batch]
        options.check_size(rows=len(lines))
        for at, column in chunks.items():
            column.append(pa.array([cells[at] for _, cells in batch], pa.string()))
    columns = [pa.concat_arrays(column) for column in chunks.values()]
    return CsvRows(list(named.values()), columns, lines, header.delimiter)


def _rows(text: str, delimiter: str, *, strict: bool, padded: bool = False) -> Iterator[_Row]:
    """Rows that are not blank."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=strict, skipinitialspace=padded
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = str(error).encode("unicode_escape").decode()
        raise InvalidInputError(
            f"Line {line} is not valid CSV ({cause}). Close each quoted value, "
            'and write a quote within one as "".'
        ) from None


def _body(text: str, header: _Header, options: ReadOptions) -> Iterator[_Row]:
    padded = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    unnamed = [at for at, cell in enumerate(header.cells) if not cell.strip()]
    width = max(at for at, cell in enumerate(header.cells) if cell.strip()) + 1
    # A title need not be valid CSV, so its lines are blanked before the strict reading.
    lines = io.StringIO(text, newline="")
    skipped = sum(map(len, itertools.islice(lines, header.line - 1)))
    del lines
    rows = _rows(
        "\n" * (header.line - 1) + text[skipped:], header.delimiter, strict=True, padded=padded
    )
    _, names = next(rows, (0, []))
    for line, cells in rows:
        # Files joined end to end repeat their header.
        if width > 1 and cells == names:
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
    hint = _EXCEL_HINT.match(text)
    first_line = options.header_line or (2 if hint else 1)
    folded = set(map(fold, expected))
    headers = []
    for delimiter in options.delimiter or (hint[1] if hint else _DELIMITERS):
        sample: list[_Row] = []
        with contextlib.suppress(InvalidInputError):
            rows = _rows(text[:_SAMPLE_CHARACTERS], delimiter, strict=False)
            sample += itertools.islice((row for row in rows if row[0] >= first_line), _SAMPLE_ROWS)
        if sample:
            headers.append(_best_row(sample, delimiter, folded, options))
    if not headers:
        raise InvalidInputError(f"There is no header on or after line {first_line}.")
    return max(headers, key=lambda header: header.score)


def _best_row(
    sample: list[_Row], delimiter: str, folded: set[str], options: ReadOptions
) -> _Header:
    widths = Counter(len(cells) for _, cells in sample)
    width = max(widths, key=lambda each: (widths[each], each))
    filled = [sum(1 for cell in cells if cell.strip()) for _, cells in sample]
    fullest = min(width, max(filled))
    matches = [len(folded.intersection(map(fold, cells))) for _, cells in sample]
    if options.header_line:
        at = 0
    elif any(matches):
        at = matches.index(max(matches))
    else:
        at = next(at for at, count in enumerate(filled) if count > fullest / 2)
    line, cells = sample[at]
    consistency = sum(len(row) == len(cells) for _, row in sample[at:]) / len(sample)
    score = (matches[at], len(cells) > 1, consistency, len(cells))
    return _Header(delimiter, line, cells, score)
