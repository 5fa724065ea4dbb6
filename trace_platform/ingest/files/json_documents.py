"""The documents of a JSON file: alone, one a line, concatenated, or in arrays of any length."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trace_platform.errors import TooLargeError
from trace_platform.ingest.files import records
from trace_platform.ingest.files.json_scanner import Scanner
from trace_platform.ingest.formats.json_size import TooManyValuesError
from trace_platform.ingest.formats.json_text import JsonSyntaxError

ENVELOPE_KEYS = ("data", "result", "trace", "traces")
# A larger object that opens with one of these keys is read an element at a time.
_SPLIT_BYTES = 8 * 2**20
_LIST_KEYS = (*ENVELOPE_KEYS, "resourceSpans", "resource_spans", "batches")
_SPLITTABLE = re.compile(rf'\{{\s*"(?:{"|".join(_LIST_KEYS)})"\s*:\s*[\[{{]')
_MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class Document:
    """One parsed JSON value, the line on which it starts, and its length in characters."""

    value: Any
    line: int
    size: int


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A stretch of a file that is not JSON, or is past a limit."""

    cause: str
    line: int


def documents(scanner: Scanner) -> Iterator[Document | Unreadable]:
    """Each object, with arrays opened. Reading goes on after a broken one."""
    closers: list[str] = []
    recovered = False
    while char := scanner.peek():
        line = scanner.line
        try:
            if char == ",":
                scanner.advance(1)
            elif char in "]}" and (closers[-1:] == [char] or (recovered and not closers)):
                scanner.advance(1)
                del closers[-1:]
            elif len(closers) > _MAX_DEPTH:
                raise JsonSyntaxError("arrays and objects are nested too deeply", line)
            elif closers[-1:] == ["}"]:
                if _enter_member(scanner, closers) and (document := _document(scanner, closers)):
                    yield document
            elif char == "[":
                _open(scanner, closers)
            elif char != "{":
                raise JsonSyntaxError("Expecting an object or an array", line)
            elif document := _document(scanner, closers):
                yield document
        except (JsonSyntaxError, TooLargeError, TooManyValuesError) as error:
            yield _recover(scanner, error, line)
            recovered = True
            if not scanner.indent or not scanner.peek():
                closers.clear()
    if closers:
        yield Unreadable(f"the file ends before the closing {closers[-1]}", scanner.line)


def _open(scanner: Scanner, closers: list[str]) -> None:
    closers.append("]" if scanner.peek() == "[" else "}")
    scanner.advance(1)


def _document(scanner: Scanner, closers: list[str]) -> Document | None:
    """The next value, or None if it is a large envelope, which is then open."""
    splittable = _SPLITTABLE.match(scanner.peek(128))
    line, start = scanner.line, scanner.consumed
    try:
        value = scanner.value(_SPLIT_BYTES if splittable else records.MAX_RECORD_BYTES)
    except (TooLargeError, TooManyValuesError):
        if not splittable:
            raise
        _open(scanner, closers)
        return None
    return Document(value, line, scanner.consumed - start)


def _enter_member(scanner: Scanner, closers: list[str]) -> bool:
    """Reads a key of an open envelope, and says whether a document comes next."""
    key = scanner.value(records.MAX_RECORD_BYTES)
    if scanner.peek() != ":":
        raise JsonSyntaxError("Expecting ':' delimiter", scanner.line)
    scanner.advance(1)
    opening = scanner.peek()
    if key in _LIST_KEYS and opening == "{":
        return True
    if key in _LIST_KEYS and opening == "[":
        _open(scanner, closers)
    else:
        scanner.value(records.MAX_RECORD_BYTES)
    return False


def _recover(scanner: Scanner, error: Exception, first_line: int) -> Unreadable:
    scanner.recover()
    more = bool(scanner.peek())
    if isinstance(error, TooManyValuesError):
        return Unreadable(str(error), first_line)
    if not isinstance(error, JsonSyntaxError):
        return Unreadable(records.too_large("the document"), first_line)
    if more and error.line >= scanner.line:
        return Unreadable("not valid JSON: the document is cut short", first_line)
    cause = f"not valid JSON: {error.cause}"
    last_line = scanner.line - 1
    if last_line > first_line:
        cause += f"; skipped from line {first_line} to {f'line {last_line}' if more else 'the end'}"
    elif error.line > first_line:
        return Unreadable(cause, first_line)
    return Unreadable(cause, error.line)
