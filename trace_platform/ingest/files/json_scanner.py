"""JSON values, one at a time, from a text of any length."""

import codecs
import io
import json
import re
from typing import Any

from trace_platform.errors import TooLargeError
from trace_platform.ingest.files import streams
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.formats import json_size, json_text
from trace_platform.ingest.formats.json_text import JsonSyntaxError

# With the marks that concatenating files, JSON text sequences and log rotation leave behind.
_SPACE = re.compile("[ \t\n\ufeff\x1e\0]*")
_UNDECODED = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# An error this near the end of the buffer may be a token that the next chunk completes.
_LONGEST_TOKEN = 16
_DECODER = json.JSONDecoder(parse_int=json_text.whole_number)


class Scanner:
    """Reads JSON values from a stream, and keeps count of lines for error messages."""

    def __init__(self, stream: Stream, encoding: str) -> None:
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._stream = stream
        self._text = ""
        self._at = 0
        self._ended = False
        self._dense = False
        self.line = 1
        self.indent = 0
        self.consumed = 0
        self.first_repaired_line: int | None = None
        """Where bytes that are not UTF-8 first became U+FFFD."""

    def peek(self, size: int = 1) -> str:
        """The next characters after any space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            if (newline := space[0].rfind("\n")) >= 0:
                self.indent = len(space[0]) - newline - 1
            elif self._at == 0:
                self.indent += len(space[0])
            self.advance(len(space[0]))
            if len(self._text) - self._at >= size or not self._fill(streams.CHUNK_BYTES):
                return self._text[self._at : self._at + size]

    def advance(self, size: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + size)
        self._at += size
        self.consumed += size

    def value(self, limit: int) -> Any:
        """The next value. After an error, the position has not moved."""
        while True:
            held = len(self._text) - self._at
            if self._dense and self._text.startswith(("{", "["), self._at):
                json_size.require_few_values(self._text, self._at)
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if end < len(self._text) or self._ended:
                    break
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos <= _LONGEST_TOKEN
                if self._ended or not (near_end or error.msg.startswith("Unterminated")):
                    raise self._error(error.msg.removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self._error("arrays and objects are nested too deeply", self._at) from None
            if held > limit:
                raise TooLargeError
            self._fill(max(streams.CHUNK_BYTES, min(3 * held, limit + 1 - held)))
        if end - self._at > limit:
            raise TooLargeError
        text = self._text[self._at : end]
        if not text.isascii() and (byte := _UNDECODED.search(text)):
            line = self.line + text.count("\n", 0, byte.start())
            self.first_repaired_line = self.first_repaired_line or line
            text = text.encode(errors="surrogateescape").decode(errors="replace")
            value = _DECODER.decode(json_text.without_lone_surrogates(text))
        elif _SURROGATE_ESCAPE.search(text):
            value = _DECODER.decode(json_text.without_lone_surrogates(text))
        self.advance(end - self._at)
        return value

    def recover(self) -> None:
        """Moves to the next line that opens an object or array and is indented no further."""
        indent = min(self.indent, 256)
        opening = re.compile(rf"\n[ \t\ufeff\x1e]{{0,{indent}}}[\[{{]")
        while (found := opening.search(self._text, self._at)) is None:
            self.advance(max(0, len(self._text) - self._at - indent - 1))
            if not self._fill(streams.CHUNK_BYTES):
                self.advance(len(self._text) - self._at)
                return
        self.advance(found.start() - self._at)

    def _error(self, cause: str, position: int) -> JsonSyntaxError:
        return JsonSyntaxError(cause, self.line + self._text.count("\n", self._at, position))

    def _fill(self, size: int) -> bool:
        if self._ended:
            return False
        data = self._stream.read(size)
        self._ended = len(data) < size
        self._text = self._text[self._at :] + self._decoder.decode(data, self._ended)
        self._at = 0
        self._dense = json_size.may_hold_too_many(self._text)
        return True
