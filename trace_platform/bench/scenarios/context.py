"""What the scenarios of one run share. Each part is made when first needed."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from trace_platform import times
from trace_platform.bench.data.truth import Probe, Truth
from trace_platform.bench.data.workload import Workload
from trace_platform.bench.keeper import Keeper
from trace_platform.bench.options import Options
from trace_platform.bench.prepare import Prepared, Tell, open_prepared
from trace_platform.bench.results import Measurement
from trace_platform.bench.rig import Rig
from trace_platform.bench.sampling import Meter, Question, ask, within
from trace_platform.bench.scales import Effort, Shape
from trace_platform.bench.server import Server
from trace_platform.bench.site import ALL_FOOTERS, NO_DATA_CACHES, Site, new_name, open_site


@dataclass
class Context:
    options: Options
    rig: Rig
    recording: Sequence[bytes]
    with_copies: bool
    """Whether some scenario of this run asks the peers about the main lake."""
    tell: Tell
    stack: ExitStack

    def __post_init__(self) -> None:
        self.midnight = times.micros(times.now()) // times.DAY * times.DAY
        self.prepared: Prepared | None = None
        self._readers = self.stack.enter_context(ExitStack())
        self._reader: Server | None = None

    @property
    def effort(self) -> Effort:
        return self.options.scale.effort

    def workload(self, shape: Shape) -> Workload:
        return Workload(self.recording, shape, self.options.seed, self.midnight)

    @property
    def site(self) -> Site:
        return self._main[0]

    @property
    def truth(self) -> Truth:
        return self._main[1].truth

    def copies(self) -> dict[str, str]:
        return dict(self._main[1].layouts)

    def new_probes(self, count: int) -> list[Probe]:
        """Traces that no row has asked for yet, for as long as the sample lasts."""
        return list(itertools.islice(self._deck, count))

    def reader(self) -> Server:
        """A server on the main lake with its footers cached, and no other cache."""
        if self._reader is None:
            server = self.site.server(**ALL_FOOTERS, **NO_DATA_CACHES)
            self._reader = self._readers.enter_context(server)
        return self._reader

    def stop_reader(self) -> None:
        """It would follow new commits, and its requests would count among another server's."""
        self._readers.close()
        self._reader = None

    def sample(self, server: Server, questions: Iterable[Question], *, untimed: int = 2) -> Meter:
        """The first few questions are not timed: they open connections and load code."""
        remaining = iter(questions)
        for question in itertools.islice(remaining, untimed):
            ask(server, question)
        return Meter(self.rig.proxy).ask(server, within(self.effort.row_seconds, remaining))

    def repeat(self, name: str, question: Question, note: str = "") -> Measurement:
        """One dashboard or search, again and again, of `reader`."""
        meter = self.sample(self.reader(), [question] * (self.effort.queries + 1), untimed=1)
        return self.site.described(meter.row(name), note)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Spans added to the main lake in the block are taken out again."""
        yield
        self.stop_reader()
        self.site.keeper.call(Keeper.restore, self._main[1].paths)

    @contextmanager
    def empty_site(self) -> Iterator[Site]:
        self.stop_reader()
        with open_site(self.rig, new_name(), self.options.settings) as site:
            site.keeper.call(Keeper.facts)
            yield site
            if self.options.keep:
                site.keeper.call(Keeper.discard)

    @cached_property
    def _main(self) -> tuple[Site, Prepared]:
        workload, settings = self.workload(self.options.scale.shape), self.options.settings
        opened = open_prepared(self.rig, workload, settings, peers=self.with_copies, tell=self.tell)
        site, self.prepared = self.stack.enter_context(opened)
        return site, self.prepared

    @cached_property
    def _deck(self) -> Iterator[Probe]:
        return itertools.cycle(self.truth.probes)
