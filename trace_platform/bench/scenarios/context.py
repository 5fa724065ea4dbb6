"""What the scenarios of one run share. Each part is made when first needed."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from trace_platform import times
from trace_platform.bench.incident_lake import IncidentLake
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.options import Options
from trace_platform.bench.prepare import Prepared, Tell, prepare
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, ask, within
from trace_platform.bench.scales import Effort
from trace_platform.bench.scratch_lake import (
    ALL_FOOTERS,
    NO_DATA_CACHES,
    NO_RESULT_CACHE,
    ScratchLake,
    new_name,
    open_site,
    run_keeper,
)
from trace_platform.bench.server import Server
from trace_platform.bench.services import Services
from trace_platform.bench.worker import Worker
from trace_platform.workloads.llm import LlmTraffic
from trace_platform.workloads.llm_costs import CostTraffic
from trace_platform.workloads.questions import Question
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import Probe, Truth
from trace_platform.workloads.workload import Workload

_COST_CALLS_FACTOR = 20


@dataclass
class Context:
    """Gives scenarios the lake, servers and true answers that they share, made on first use."""

    options: Options
    services: Services
    recording: Sequence[bytes]
    layouts: Collection[str]
    """Those in which this run's peers need a copy of the main lake."""
    tell: Tell
    stack: ExitStack

    def __post_init__(self) -> None:
        self.midnight = times.micros(times.now()) // times.DAY * times.DAY
        self.prepared: Prepared | None = None
        self._servers: dict[bool, tuple[Server, ExitStack]] = {}
        self._keeper = self.stack.enter_context(run_keeper(self.services))
        self._scratch: ScratchLake | None = None
        self.stack.callback(self.stop_readers)

    @cached_property
    def maintainer(self) -> Worker[LakeBuilder]:
        return self.stack.enter_context(run_keeper(self.services))

    @property
    def effort(self) -> Effort:
        return self.options.scale.effort

    def workload(self, shape: Shape) -> Workload:
        return Workload(self.recording, shape, self.options.seed, self.midnight)

    @property
    def scratch(self) -> ScratchLake:
        return self._main[0]

    @property
    def truth(self) -> Truth:
        return self._main[1].truth

    def copies(self) -> dict[str, str]:
        return dict(self._main[1].layouts)

    def new_probes(self, count: int) -> list[Probe]:
        """Traces that no row has asked for yet, for as long as the sample lasts."""
        return list(itertools.islice(self._deck, count))

    def reader(self, *, range_cache: bool = False) -> Server:
        """A server on the main lake, with its footers cached and no result cache."""
        if range_cache not in self._servers:
            caches = NO_RESULT_CACHE if range_cache else NO_DATA_CACHES
            stack = ExitStack()
            server = stack.enter_context(self.scratch.server(**ALL_FOOTERS, **caches))
            self._servers[range_cache] = server, stack
        return self._servers[range_cache][0]

    def await_readers(self) -> None:
        for server, _ in self._servers.values():
            self.scratch.await_current(server)

    def stop_readers(self, *, spare: Server | None = None) -> None:
        """They would follow new commits, and their requests would count among another's."""
        for key, (server, stack) in list(self._servers.items()):
            if server is not spare:
                del self._servers[key]
                stack.close()

    def sample(self, server: Server, questions: Iterable[Question], *, untimed: int = 2) -> Meter:
        """The first few questions are not timed: they open connections and load code."""
        remaining = iter(questions)
        for question in itertools.islice(remaining, untimed):
            ask(server, question)
        return Meter(self.services.proxy).ask(server, within(self.effort.row_seconds, remaining))

    def repeat(self, name: str, question: Question, note: str = "") -> Measurement:
        """One dashboard or search, again and again, of `reader`."""
        meter = self.sample(self.reader(), [question] * (self.effort.queries + 1), untimed=1)
        return self.scratch.described(meter.row(name), note)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Spans added to the main lake in the block are taken out again."""
        yield
        self.scratch.builder.call(LakeBuilder.restore, self._main[1].paths)
        self.await_readers()

    @contextmanager
    def empty_site(self) -> Iterator[ScratchLake]:
        """It takes the main lake's keeper, so the scenarios on that lake must have run."""
        yield (scratch := self.open_lake(new_name()))
        if self.options.keep:
            scratch.builder.call(LakeBuilder.discard)

    @cached_property
    def incident_lake(self) -> IncidentLake:
        return IncidentLake(self.services, self.recording, self.effort.copies, self.tell)

    @cached_property
    def llm_traffic(self) -> LlmTraffic:
        """It knows its true answers once its requests have been read, as does `cost_traffic`."""
        return LlmTraffic(self.options.seed, self.effort.llm_calls, self.midnight)

    @cached_property
    def cost_traffic(self) -> CostTraffic:
        calls = self.effort.llm_calls * _COST_CALLS_FACTOR
        return CostTraffic(self.options.seed, calls, self.midnight)

    def open_lake(self, name: str) -> ScratchLake:
        """It takes the builder from the lake that was opened before."""
        self.stop_readers()
        if self._scratch:
            self._keeper.call(LakeBuilder.close)
        self._scratch = open_site(self.services, name, self.options.settings, self._keeper)
        return self._scratch

    @cached_property
    def _main(self) -> tuple[ScratchLake, Prepared]:
        workload = self.workload(self.options.scale.shape)
        scratch, self.prepared = prepare(
            self.services, workload, self.open_lake, copies=self.layouts, tell=self.tell
        )
        return scratch, self.prepared

    @cached_property
    def _deck(self) -> Iterator[Probe]:
        return itertools.cycle(self.truth.probes)
