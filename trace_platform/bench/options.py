"""What to run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trace_platform.bench.scales import Scale
from trace_platform.errors import InvalidInputError
from trace_platform.settings import Settings

MAX_LATENCY_MS = 1000
_PLACEMENT = ("home", "lake_url", "postgres_url", "postgres_schema")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user chose for one run of the benchmark."""

    scale: Scale
    scenarios: Collection[str] = ()
    """All of them, if none is named."""
    peers: bool = True
    latency_ms: float = 30
    seed: int = 0
    replay: Path | None = None
    keep: Path | None = None
    """A folder in which the prepared lake stays for later runs."""
    tempo: Path | None = None
    """Grafana Tempo's program, to ask it the scenario `questions` too."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """For the measured servers, by field name. What a scenario itself sets comes first."""

    def __post_init__(self) -> None:
        if not 0 <= self.latency_ms <= MAX_LATENCY_MS:
            raise InvalidInputError(f"The latency must be from 0 to {MAX_LATENCY_MS:,} ms.")
        if self.seed < 0:
            raise InvalidInputError("The seed must not be negative.")
        if self.tempo and not (self.peers and "questions" in (self.scenarios or ["questions"])):
            raise InvalidInputError("Tempo is a peer in the scenario `questions`: run both.")
        for name in self.settings:
            if name in _PLACEMENT:
                raise InvalidInputError(f"`{name}` cannot be set: a benchmark has its own.")
            if name not in Settings.model_fields:
                raise InvalidInputError(f"There is no setting `{name}`.")
