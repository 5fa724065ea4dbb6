"""Answers that are sent in pieces, so that a large one is never copied whole."""

import asyncio
from collections.abc import Sequence

from fastapi import Response
from starlette.types import Receive, Scope, Send

from trace_platform.query.render import Piece

_SENT_AT_ONCE = 2**20


class PiecewiseResponse(Response):
    """Sends a body that is already written, as fast as the client takes it."""

    def __init__(self, pieces: Sequence[Piece], media_type: str) -> None:
        size = sum(map(len, pieces))
        super().__init__(headers={"Content-Length": str(size)}, media_type=media_type)
        self._pieces = [*reversed(pieces)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        while True:
            some, size = [], 0
            while self._pieces and size < _SENT_AT_ONCE:
                some.append(self._pieces.pop())
                size += len(some[-1])
            more = bool(self._pieces)
            await send({"type": "http.response.body", "body": b"".join(some), "more_body": more})
            if not more:
                return
            await asyncio.sleep(0)  # Sending to a quick client never waits, and others would.
