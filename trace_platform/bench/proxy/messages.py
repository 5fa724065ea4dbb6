"""Just enough HTTP/1.1 to find where a message ends, and enough S3 to say what it asks for."""

import re
from asyncio import IncompleteReadError, StreamReader
from collections.abc import AsyncIterator
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

from trace_platform.bench.s3 import S3Server
from trace_platform.workloads.store_requests import Kind

BUFFER_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Head:
    """A message's first line and headers. `raw` is what travels on, so signatures survive."""

    raw: bytes
    words: list[str]
    headers: dict[str, str]

    @classmethod
    def parse(cls, raw: bytes) -> "Head":
        first, *lines = raw[:-4].decode("latin-1").split("\r\n")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        return cls(raw, first.split(" ", 2), headers)

    @classmethod
    async def read(cls, reader: StreamReader) -> "Head":
        return cls.parse(await reader.readuntil(b"\r\n\r\n"))

    def says(self, name: str, value: str) -> bool:
        return self.headers.get(name, "").lower() == value

    def with_header(self, name: str, value: str | None) -> "Head":
        """A copy with the header `name` set, or for None removed."""
        prefix = f"{name}:".encode()
        lines = [x for x in self.raw[:-4].split(b"\r\n") if not x.lower().startswith(prefix)]
        if value is not None:
            lines.append(f"{name}: {value}".encode("latin-1"))
        return self.parse(b"\r\n".join([*lines, b"", b""]))


async def read_body(head: Head, reader: StreamReader) -> AsyncIterator[tuple[bytes, int]]:
    """The body's pieces as they travel, each with the number of payload bytes in it."""
    if head.says("transfer-encoding", "chunked"):
        while size := int((line := await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
            yield line + await reader.readexactly(size + 2), size
        while not line.endswith(b"\r\n\r\n"):
            line += await reader.readuntil(b"\r\n")
        yield line, 0
        return
    left = int(head.headers.get("content-length", 0))
    while left:
        piece = await reader.read(min(left, BUFFER_BYTES))
        if not piece:
            raise IncompleteReadError(b"", left)
        left -= len(piece)
        yield piece, len(piece)


def classify(request: Head, body: list[bytes]) -> tuple[Kind, str]:
    """The kind and key of a path-style S3 request."""
    method, target, _ = request.words
    path, _, query = target.partition("?")
    key = unquote(path[1:].partition("/")[2])
    if method == "GET" and key:
        return "get_range" if "range" in request.headers else "get", key
    parameters = parse_qs(query, keep_blank_values=True)
    if method == "GET":
        return "list", parameters.get("prefix", [""])[0]
    if method == "POST" and "delete" in parameters:
        first = re.search(rb"<Key>(.*?)</Key>", b"".join(body))
        return "delete", first[1].decode() if first else ""
    if method == "HEAD":
        return "head", key
    return "delete" if method == "DELETE" else "put", key


def without_condition(request: Head, body: list[bytes], store: S3Server) -> Head:
    """The request without If-None-Match, signed again since the signature covers that header."""
    request = request.with_header("if-none-match", None)
    method, target, _ = request.words
    signed = store.signed_headers(method, target, b"".join(body), request.headers)
    for name, value in signed.items():
        request = request.with_header(name.lower(), value)
    return request


def error_response(status: int, method: str) -> bytes:
    code = {403: "AccessDenied", 503: "SlowDown"}.get(status, "InternalError")
    body = f"<Error><Code>{code}</Code><Message>Injected by the proxy</Message></Error>"
    head = f"HTTP/1.1 {status} {code}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head if method == "HEAD" else head + body).encode()
