"""One scratch lake with its schema, and the processes that can be run on it."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from trace_platform.bench.keeper import Keeper
from trace_platform.bench.results import Measurement
from trace_platform.bench.rig import BUCKET, Rig
from trace_platform.bench.s3 import S3Server
from trace_platform.bench.server import Server, run_server
from trace_platform.bench.worker import Worker, run_worker
from trace_platform.tables.trace_spans import TRACE_SPANS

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
    rig: Rig
    name: str
    settings: Mapping[str, str]
    keeper: Worker[Keeper]
    """It reaches the store with no latency."""

    @property
    def spans_url(self) -> str:
        return f"s3://{BUCKET}/{self.name}/{TRACE_SPANS.name}"

    def server(self, **settings: str) -> AbstractContextManager[Server]:
        settings = {**self.settings, **settings}
        return run_server(self.rig.environment(self.name, self.rig.proxy.front, **settings))

    def maintainer(self, via: S3Server | None = None) -> AbstractContextManager[Worker[Keeper]]:
        """A keeper that suffers the store's latency; by default uncounted."""
        return run_worker(self.rig.environment(self.name, via or self.rig.side_proxy.front), Keeper)

    def described(self, row: Measurement, note: str = "") -> Measurement:
        return replace(row, tables=self.keeper.call(Keeper.facts), note=note)


def new_name() -> str:
    return f"lake_{uuid.uuid4().hex[:12]}"


@contextmanager
def open_site(rig: Rig, name: str, settings: Mapping[str, str]) -> Iterator[Site]:
    with run_worker(rig.environment(name, rig.store), Keeper) as keeper:
        yield Site(rig, name, settings, keeper)
