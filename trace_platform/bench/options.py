"""What to run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trace_platform.bench.scales import Scale
from trace_platform.errors import InvalidInputError
from trace_platform.settings import Settings

MAX_LATENCY_MS = 1000
PEERS = ("clickhouse", "deltalake", "mergetree", "polars", "tempo")
"""`clickhouse` reads Delta tables in the store, and `mergetree` is ClickHouse on its own disk."""
_PLACEMENT = ("home", "lake_url", "postgres_url", "postgres_schema")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user chose for one run of the benchmark."""

    scale: Scale
    scenarios: Collection[str] = ()
    """All of them, if none is named."""
    peers: bool = True
    only_peers: Collection[str] = ()
    """Of `PEERS`. All that can run, if none is named."""
    latency_ms: float = 30
    seed: int = 0
    replay: Path | None = None
    keep: Path | None = None
    """A folder in which the prepared lake stays for later runs."""
    tempo: Path | None = None
    """Grafana Tempo's program, to make it a peer."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """For the measured servers, by field name. What a scenario itself sets comes first."""

    def __post_init__(self) -> None:
        if not 0 <= self.latency_ms <= MAX_LATENCY_MS:
            raise InvalidInputError(f"The latency must be from 0 to {MAX_LATENCY_MS:,} ms.")
        if self.seed < 0:
            raise InvalidInputError("The seed must not be negative.")
        if unknown := [name for name in self.only_peers if name not in PEERS]:
            raise InvalidInputError(
                f"There is no peer {unknown[0]!r}; there are {', '.join(PEERS)}."
            )
        if self.only_peers and not self.peers:
            raise InvalidInputError("Choose --no-peers or --only-peers.")
        if "tempo" in self.only_peers and not self.tempo:
            raise InvalidInputError("To measure Tempo, give --tempo the path of its program.")
        for name in self.settings:
            if name in _PLACEMENT:
                raise InvalidInputError(f"`{name}` cannot be set: a benchmark has its own.")
            if name not in Settings.model_fields:
                raise InvalidInputError(f"There is no setting `{name}`.")

    def wants(self, peer: str) -> bool:
        return self.peers and peer in (self.only_peers or PEERS)
