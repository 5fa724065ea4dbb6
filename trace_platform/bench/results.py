"""What a run found. `--json` prints a `Report`, and `--compare` reads one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trace_platform.bench.scales import Scale

PRODUCT = "trace-platform"


@dataclass(frozen=True)
class TableFacts:
    """The size and version of a table at the time of a measurement."""

    files: int
    bytes: int
    version: int
    epoch: int


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The times and costs of one scenario: one row of a report.

    Requests and bytes are the proxy's count, as a mean for one sample.
    """

    name: str
    """A scenario, or a scenario and its variant, like `search/rare`."""
    subject: str = PRODUCT
    layout: str | None = None
    """For a peer."""
    samples: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    cut_off: bool = False
    """The only sample hit the time limit, so the true time is longer."""
    requests: float = 0
    requests_by_kind: Mapping[str, float] = field(default_factory=dict)
    round_trips: int | None = None
    """The most serial round trips of any sample. None where samples or other work overlap."""
    bytes: float = 0
    cache_hit_rates: Mapping[str, float] = field(default_factory=dict)
    """Of the caches that were asked."""
    outcomes: Mapping[str, int] = field(default_factory=dict)
    """Lookups by `fast_path`, `fallback` and `miss`."""
    request_refreshes: int = 0
    """Snapshot refreshes on a request's path, of which there should never be one."""
    tables: Mapping[str, TableFacts] = field(default_factory=dict)
    peak_memory_bytes: int | None = None
    """Of the process that answered, since it started."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """What only this row measures. Each name states its unit."""
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Says whether a run met one target, and with what value."""

    what: str
    value: float
    at_most: bool
    """Whether `limit` is a ceiling, and not a minimum."""
    limit: float
    unit: str
    met: bool


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Records what a run's figures depend on: its data, its options and the machine."""

    scale: Scale
    seed: int
    replay: str | None
    latency_ms: float
    store: str
    server_settings: Mapping[str, str]
    hardware: str
    cpus: int
    load: float
    """The machine's load average when the run began."""
    versions: Mapping[str, str]
    started: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """Everything that one run measured, as it is printed, saved and compared."""

    setting: Setting
    seconds: float
    floor: Measurement
    scenarios: Sequence[Measurement]
    peers: Sequence[Measurement]
    lake: Mapping[str, float]
    """The prepared lake's size, and the cost of its upkeep. Empty if no scenario needed it."""
    notes: Sequence[str] = ()
    targets: Sequence[Verdict] = ()

    def scenario(self, name: str) -> Measurement | None:
        return next((row for row in self.scenarios if row.name == name), None)
