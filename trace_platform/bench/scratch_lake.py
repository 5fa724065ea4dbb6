"""One scratch lake with its schema, and the processes that can be run on it."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.results import Measurement
from trace_platform.bench.server import Server, run_server
from trace_platform.bench.services import Services
from trace_platform.bench.usage import cpu_seconds
from trace_platform.bench.worker import Worker, run_worker
from trace_platform.errors import UnavailableError
from trace_platform.tables.trace_spans import TRACE_SPANS

_FOLLOW_SECONDS = 60
NO_RESULT_CACHE = {"result_cache_size": "0"}
NO_DATA_CACHES = NO_RESULT_CACHE | {"range_cache_size": "0"}
ALL_FOOTERS = {
    "ready_after_warmup": "true",
    "warmup_window": "400d",
    "warmup_derived_window": "400d",
    "warmup_files": "100000",
    "warmup_size": "1TiB",
    "warmup_timeout": "4m",
}
"""The footer cache keeps its size, so a lake that outgrows it shows that in the hit rate."""


@dataclass(frozen=True)
class ScratchLake:
    """One scratch lake, on which a scenario starts servers and maintenance."""

    services: Services
    name: str
    settings: Mapping[str, str]
    builder: Worker[LakeBuilder]
    """It reaches the store with no latency."""

    def server(self, workers: int = 1, /, **settings: str) -> AbstractContextManager[Server]:
        settings = {**self.settings, **settings}
        return run_server(
            self.services.environment(self.name, self.services.proxy.front, **settings), workers
        )

    @contextmanager
    def maintained_by(
        self, builder: Worker[LakeBuilder], *, counted: bool = False
    ) -> Iterator[None]:
        """This second keeper suffers the store's latency."""
        proxy = self.services.proxy if counted else self.services.side_proxy
        builder.call(LakeBuilder.open, self.services.environment(self.name, proxy.front))
        yield
        builder.call(LakeBuilder.close)

    def await_current(self, server: Server) -> None:
        """Until the server reads the newest spans."""
        newest = self.builder.call(LakeBuilder.facts)[TRACE_SPANS.name].version
        deadline = time.monotonic() + _FOLLOW_SECONDS
        while server.metrics()["table_version", TRACE_SPANS.name] < newest:
            if time.monotonic() > deadline:
                raise UnavailableError(f"A server never saw version {newest} of the spans.")
            time.sleep(0.02)

    def cpu_of(self, task: str) -> float:
        """Run a maintenance task to its end, and give the CPU seconds that it took."""
        before = cpu_seconds(self.builder.pid)
        self.builder.call(LakeBuilder.maintain, task, thorough=True)
        return cpu_seconds(self.builder.pid) - before

    def described(self, row: Measurement, note: str = "") -> Measurement:
        return replace(row, tables=self.builder.call(LakeBuilder.facts), note=note)


def new_name() -> str:
    return f"lake_{uuid.uuid4().hex[:12]}"


def run_keeper(services: Services) -> AbstractContextManager[Worker[LakeBuilder]]:
    return run_worker(services.environment(new_name(), services.store), LakeBuilder)


def open_site(
    services: Services, name: str, settings: Mapping[str, str], builder: Worker[LakeBuilder]
) -> ScratchLake:
    builder.call(LakeBuilder.open, services.environment(name, services.store))
    return ScratchLake(services, name, settings, builder)
