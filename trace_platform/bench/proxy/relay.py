"""Passes requests on to the store and answers back, with the latency and faults in force."""

import asyncio
import socket
import time
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from dataclasses import replace

from trace_platform.bench.proxy import messages
from trace_platform.bench.proxy.faults import ArmedFault, Fault
from trace_platform.bench.proxy.messages import BUFFER_BYTES, Head
from trace_platform.bench.s3 import HOST, S3Server
from trace_platform.workloads.store_requests import Effect, TimedRequest

_BROKEN_CONNECTION = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


class _Upstream:
    """The connection to the store that serves one client connection."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[StreamReader, StreamWriter] | None = None

    async def send(self, request: Head, body: list[bytes]) -> tuple[Head, StreamReader]:
        if self._streams is None or self._streams[0].at_eof() or self._streams[1].is_closing():
            self.close()
            self._streams = await asyncio.open_connection(HOST, self._port, limit=BUFFER_BYTES)
        reader, writer = self._streams
        writer.writelines([request.raw, *body])
        while (answer := await Head.read(reader)).words[1] == "100":
            pass
        return answer, reader

    def close(self) -> None:
        if self._streams is not None:
            self._streams[1].transport.abort()
            self._streams = None


class Relay:
    """Passes requests to the store and answers back, inside the proxy's process.

    Its public methods are the commands that a `Proxy` handle sends.
    """

    def __init__(self, store: S3Server) -> None:
        self._store = store
        self._latency = 0.0
        self._log: list[TimedRequest] = []
        self._faults: list[ArmedFault] = []
        self._faults_cleared = asyncio.Event()
        self._clients: set[StreamWriter] = set()
        self._listener: asyncio.Server | None = None
        # Bound but never listening: it keeps the port ours while an outage refuses connections.
        self._reservation = socket.socket()
        self._reservation.bind((HOST, 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)

    async def listen(self) -> int:
        port: int = self._reservation.getsockname()[1]
        self._listener = self._listener or await asyncio.start_server(
            self._serve, HOST, port, limit=BUFFER_BYTES, reuse_port=True, backlog=1024
        )
        return port

    async def refuse(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for client in self._clients:
            client.transport.abort()

    async def set_latency(self, seconds: float) -> None:
        self._latency = seconds

    async def inject(self, fault: Fault) -> None:
        self._faults.append(ArmedFault(fault))

    async def clear_faults(self) -> None:
        self._faults.clear()
        self._faults_cleared.set()
        self._faults_cleared = asyncio.Event()

    async def requests(self) -> list[TimedRequest]:
        return self._log

    async def reset(self) -> None:
        # A new list: requests in flight will finish their entries in the old one.
        self._log = []

    async def _serve(self, reader: StreamReader, client: StreamWriter) -> None:
        upstream = _Upstream(self._store.port)
        self._clients.add(client)
        try:
            with suppress(*_BROKEN_CONNECTION):
                while self._listener and await self._exchange(reader, client, upstream):
                    pass
        finally:
            self._clients.discard(client)
            upstream.close()
            client.close()

    async def _exchange(
        self, reader: StreamReader, client: StreamWriter, upstream: _Upstream
    ) -> bool:
        """Serve one request, and say whether the connection can take another."""
        request = await Head.read(reader)
        start = time.monotonic()
        if request.says("expect", "100-continue"):
            client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        pieces = [piece async for piece in messages.read_body(request, reader)]
        body = [piece for piece, _ in pieces]
        method = request.words[0]
        kind, key = messages.classify(request, body)
        fault = next((armed.fault for armed in self._faults if armed.strikes(method, key)), None)
        effect: Effect | None = fault.effect if fault else None
        log, place = self._log, len(self._log)
        log.append(TimedRequest(kind, key, start, fault=effect))
        status = answered = 0
        try:
            if fault and effect == "stall":
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._faults_cleared.wait(), fault.seconds)
            # Half on the way in, as on a network. The way out makes up for that timer's lateness.
            latency = self._latency
            latency_left = latency - await _pause(latency / 2)
            if effect == "disconnect":
                return False
            if fault and effect == "error":
                await _pause(latency_left)
                status = fault.status
                client.write(messages.error_response(status, method))
                return True
            if effect == "ignore_condition":
                request = messages.without_condition(request, body, self._store)
            answer, source = await upstream.send(request, body)
            await _pause(latency_left)
            if effect == "drop_answer":
                return False
            status = int(answer.words[1])
            answered = await _pass_back(answer, source, client, method)
            if answer.says("connection", "close"):
                upstream.close()
            return not request.says("connection", "close")
        finally:
            size = sum(size for _, size in pieces) if kind == "put" else answered
            log[place] = replace(log[place], end=time.monotonic(), status=status, bytes=size)


async def _pass_back(answer: Head, source: StreamReader, client: StreamWriter, method: str) -> int:
    """Send the client the store's answer, and return the size of its payload."""
    # moto closes its connection after each answer. The client's stays open all the same.
    closes = answer.says("connection", "close")
    unsent = answer.with_header("connection", None).raw if closes else answer.raw
    total = 0
    if method != "HEAD" and answer.words[1] not in ("204", "304"):
        async for piece, size in messages.read_body(answer, source):
            # Waiting before a write, never after, puts the request's end on record before the
            # client can act on the answer.
            await client.drain()
            client.write(unsent + piece)
            unsent, total = b"", total + size
    client.write(unsent)
    return total


async def _pause(seconds: float) -> float:
    """Sleep, and return for how long."""
    if seconds <= 0:
        return 0.0
    start = time.monotonic()
    await asyncio.sleep(seconds)
    return time.monotonic() - start
