"""How a command asks the HTTP API, which is a server or the same routes in this process."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property

import httpx
import orjson

from trace_platform.cli.output import print_json_text
from trace_platform.client.connection import Connection, Json
from trace_platform.errors import AccessDeniedError, InvalidInputError, PlatformError

_UNKNOWN_ROUTE = ("Not Found", "Method Not Allowed")
_MAY_BE_BLANK = ("where", "group_by")


class Reply:
    """An answer of the API, to read or to print."""

    def __init__(self, response: httpx.Response) -> None:
        self.body, self.headers = response.content, response.headers

    @cached_property
    def document(self) -> Json:
        parsed: Json = json.loads(self.body, parse_float=_number)
        return parsed

    def print(self) -> None:
        print_json_text(self.body.decode())


class Api:
    """Sends a command's options as a request, and words refusals for the terminal."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(
        self,
        method: str,
        path: str,
        options: Mapping[str, object] | None = None,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
    ) -> Reply:
        query = _given(options or {})
        try:
            response = self._connection.send(
                method, path, query, body=body, headers=headers, repeatable=repeatable
            )
        except AccessDeniedError as error:
            raise AccessDeniedError(f"{error}\nCommands send TRACE_PLATFORM_TOKEN.") from None
        except PlatformError as error:
            if str(error) not in _UNKNOWN_ROUTE:
                raise
            raise InvalidInputError(
                f"The server has no {method} {path}. It is older than this command, or "
                "TRACE_PLATFORM_URL is not its address."
            ) from None
        if not response.headers.get("content-type", "").startswith("application/"):
            raise InvalidInputError(
                "What answers at TRACE_PLATFORM_URL is not a trace-platform server. It may be a "
                "proxy's sign-in page."
            )
        return Reply(response)

    def get(self, path: str, options: Mapping[str, object] | None = None) -> Reply:
        return self.send("GET", path, options)

    def pages(self, path: str, options: Mapping[str, object]) -> Iterator[Reply]:
        """Every page of an answer. The first page's window holds for all."""
        while True:
            yield (reply := self.get(path, options))
            page = reply.document
            if not page["next_cursor"]:
                return
            window: Json = {name: page[name] for name in ("start", "end") if name in page}
            options = {**options, **window, "cursor": page["next_cursor"]}


def _given(options: Mapping[str, object]) -> dict[str, object]:
    """The options that say something. The API would take an empty value for no filter at all."""
    given = {}
    for name, value in options.items():
        if isinstance(value, list | tuple):
            if "" in value and name not in _MAY_BE_BLANK:
                raise InvalidInputError(f"A value of {name} is empty.")
            value = [each for each in value if each != ""] or None
        if value is not None and value != "":
            given[name] = value
    return given


def _number(text: str) -> float | Decimal:
    """A decimal column keeps its digits."""
    return float(text) if orjson.dumps(float(text)).decode() == text else Decimal(text)
