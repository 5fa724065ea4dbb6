"""A real server process, and a client light enough not to show in the timings."""

import http.client
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from trace_platform import times
from trace_platform.bench.s3 import HOST, TETHER, free_port
from trace_platform.errors import UnavailableError
from trace_platform.workloads.questions import Reply, stats_target

_PATIENCE_SECONDS = 300
_SENDERS = 8
_METRICS = tuple(
    f"trace_platform_{name}"
    for name in ("cache_events_total", "lookups_total", "snapshot_refreshes_total", "table_version")
)


class Client:
    """Sends HTTP requests to a port on loopback. Each thread keeps one connection alive."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._connections: dict[int, http.client.HTTPConnection] = {}

    def request(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        if not (connection := self._connections.get(thread := threading.get_ident())):
            connection = http.client.HTTPConnection(HOST, self.port, timeout=_PATIENCE_SECONDS)
            self._connections[thread] = connection
        try:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            return Reply(target, response.status, response.read())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise UnavailableError(f"{method} {target} got no answer: {error!r}") from error

    def get(self, target: str) -> Reply:
        return self.request("GET", target, None, {})

    def send(self, payload: bytes) -> Reply:
        """Post an OTLP request."""
        headers = {"content-type": "application/x-protobuf"}
        return self.request("POST", "/v1/traces", payload, headers)

    def send_all(self, payloads: Iterable[bytes]) -> None:
        """Post OTLP requests a few at a time, and retry those refused as too many, as SDKs do.

        Only those in flight are held in memory.
        """

        def deliver(payload: bytes) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while (reply := self.send(payload)).status in (429, 503):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.5)
            reply.expect(200)

        with ThreadPoolExecutor(_SENDERS) as pool:
            in_flight = deque[Future[None]]()
            for payload in payloads:
                if len(in_flight) == _SENDERS:
                    in_flight.popleft().result()
                in_flight.append(pool.submit(deliver, payload))
            for each in in_flight:
                each.result()
        self.close()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()


class Server(Client):
    """A client of a running `trace-platform serve`, which also knows its process and metrics."""

    def __init__(self, port: int, pid: int, launched: float) -> None:
        super().__init__(port)
        self.pid, self.launched = pid, launched
        self.ready = launched

    def metrics(self) -> Counter[tuple[str, ...]]:
        """By a short name and its labels' values, like `("lookups", "miss")`."""
        # On a new connection, since the server closes one that has idled through a long row.
        with closing(Client(self.port)) as client:
            lines = client.get("/metrics").body.decode().splitlines(keepends=True)
        wanted = "".join(line for line in lines if line.startswith(_METRICS))
        counted = Counter[tuple[str, ...]]()
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                name = sample.name.removeprefix("trace_platform_").removesuffix("_total")
                counted[name, *sample.labels.values()] = int(sample.value)
        return counted


@contextmanager
def run_server(environment: Mapping[str, str], workers: int = 1) -> Iterator[Server]:
    """`trace-platform serve`, once it is ready."""
    port, launched = free_port(), time.monotonic()
    command = [sys.executable, "-m", "trace_platform", "serve", "--port", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*TETHER, *command, "--grpc-port", "0", "--workers", str(workers)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
        closing(Server(port, process.pid, launched)) as server,
    ):
        while not _is_ready(server):
            if process.poll() is not None or time.monotonic() > launched + _PATIENCE_SECONDS:
                log.seek(0)
                said = log.read().decode(errors="replace")[-1500:]
                raise UnavailableError(f"The benchmark's server did not start:\n{said}")
            time.sleep(0.02)
        server.ready = time.monotonic()
        yield server


def _is_ready(server: Server) -> bool:
    with suppress(UnavailableError):
        return server.get("/readyz").status == 200
    return False


def stored_spans(server: Server, service: str | None = None) -> int:
    """Distinct spans of any time."""
    reply = server.get(stats_target(0, times.END_OF_TIME, None, service))
    return sum(row["count"] for row in reply.json()["rows"])
