"""One scratch lake with its schema, and the processes that can be run on it."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from trace_platform.bench.keeper import Keeper
from trace_platform.bench.results import Measurement
from trace_platform.bench.rig import Rig
from trace_platform.bench.server import Server, run_server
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
class Site:
    """One scratch lake, on which a scenario starts servers and maintenance."""

    rig: Rig
    name: str
    settings: Mapping[str, str]
    keeper: Worker[Keeper]
    """It reaches the store with no latency."""

    def server(self, **settings: str) -> AbstractContextManager[Server]:
        settings = {**self.settings, **settings}
        return run_server(self.rig.environment(self.name, self.rig.proxy.front, **settings))

    @contextmanager
    def maintained_by(self, keeper: Worker[Keeper], *, counted: bool = False) -> Iterator[None]:
        """This second keeper suffers the store's latency."""
        proxy = self.rig.proxy if counted else self.rig.side_proxy
        keeper.call(Keeper.open, self.rig.environment(self.name, proxy.front))
        yield
        keeper.call(Keeper.close)

    def await_current(self, server: Server) -> None:
        """Until the server reads the newest spans."""
        newest = self.keeper.call(Keeper.facts)[TRACE_SPANS.name].version
        deadline = time.monotonic() + _FOLLOW_SECONDS
        while server.metrics()["table_version", TRACE_SPANS.name] < newest:
            if time.monotonic() > deadline:
                raise UnavailableError(f"A server never saw version {newest} of the spans.")
            time.sleep(0.02)

    def described(self, row: Measurement, note: str = "") -> Measurement:
        return replace(row, tables=self.keeper.call(Keeper.facts), note=note)


def new_name() -> str:
    return f"lake_{uuid.uuid4().hex[:12]}"


def run_keeper(rig: Rig) -> AbstractContextManager[Worker[Keeper]]:
    return run_worker(rig.environment(new_name(), rig.store), Keeper)


def open_site(rig: Rig, name: str, settings: Mapping[str, str], keeper: Worker[Keeper]) -> Site:
    keeper.call(Keeper.open, rig.environment(name, rig.store))
    return Site(rig, name, settings, keeper)
