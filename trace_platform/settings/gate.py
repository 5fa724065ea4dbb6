from datetime import timedelta

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from trace_platform.settings.kinds import MIB, Group, Interval, Size

_KIB = 1024
_URL = r"^https?://[^\s@]+$"


class ReadBudget(BaseModel):
    """The most that one question of a scenario may cost."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    requests: float = Field(ge=0)
    bytes: Size
    round_trips: int = Field(ge=0)
    floors: float = Field(gt=0)
    """Its latency, as a multiple of that of one small request."""


def _budget(requests: float, size: int, round_trips: int, floors: float) -> ReadBudget:
    return ReadBudget(requests=requests, bytes=size, round_trips=round_trips, floors=floors)


BUDGETS = {
    "lookup_warm": _budget(1.25, 96 * _KIB, 1, 3),
    "lookup_cold": _budget(2.5, 128 * _KIB, 2, 5),
    "lookup_miss": _budget(0, 0, 0, 1),
    "search": _budget(2, 160 * _KIB, 1, 4),
    "search/service": _budget(2, 160 * _KIB, 1, 4),
    "search/errors": _budget(3, 160 * _KIB, 2, 6),
    "search/rare": _budget(8, 640 * _KIB, 3, 10),
    "search/common": _budget(36, 1024 * _KIB, 3, 20),
    # No span passes these, so each must rule out the whole window.
    "search/substring": _budget(5, 320 * _KIB, 2, 8),
    "search/regex": _budget(5, 320 * _KIB, 2, 8),
    "search/comparison": _budget(5, 320 * _KIB, 2, 8),
    "search/long_span": _budget(2, 160 * _KIB, 1, 4),
    "search/absent_service": _budget(2, 160 * _KIB, 1, 4),
    "dashboard_all": _budget(2, 32 * _KIB, 1, 4),
    "dashboard_service": _budget(2, 64 * _KIB, 1, 4),
    # The first reads durations from each hour's span file. The second needs only the index.
    "dashboard_by_attribute": _budget(32, 400 * _KIB, 2, 16),
    "dashboard_count_by_attribute": _budget(6, 320 * _KIB, 2, 8),
    # A live table also has a few files of each size that await compaction. Spans that await
    # deriving are allowed for on top of these.
    "live_lookup": _budget(8, 8 * MIB, 2, 8),
    "live_search": _budget(40, 32 * MIB, 6, 20),
    "live_dashboard": _budget(40, 32 * MIB, 4, 20),
}


class GateSettings(Group):
    """The deployment gate"""

    gate_budgets: dict[str, ReadBudget] = Field(default={}, validate_default=True)
    """Changes to the scenarios' budgets, as JSON: `{"lookup_warm": {"requests": 2}}`."""
    gate_baseline_tolerance: float = Field(default=0.1, gt=0)
    """On the scratch lake, a scenario fails with this share more requests than its baseline."""
    gate_live_baseline_factor: float = Field(default=2, ge=1)
    """On the live lake, a scenario may take this many times its baseline's requests, plus 8."""
    gate_sample_files: int = Field(default=200, ge=2)
    """Files of one table whose footers a check reads."""
    gate_sample_traces: int = Field(default=12, ge=1)
    """Live traces that a check looks up."""
    gate_sample_spans: int = Field(default=200_000, ge=1)
    """About how many spans are derived again, to compare with one derived table."""
    gate_small_files: int = Field(default=1000, ge=1)
    """Files awaiting compaction in one table that bring a warning, however new they are."""
    gate_freshness: Interval = timedelta(minutes=30)
    """How long spans may be absent, or await deriving or compaction, before a warning."""
    gate_server_url: str | None = Field(default=None, pattern=_URL)
    """The running server that the canary writes to. By default that of `up`, or none."""
    gate_query_url: str | None = Field(default=None, pattern=_URL)
    """The server that the canary reads from, if that is another."""
    gate_token: SecretStr | None = None
    """The canary's bearer token, which must be allowed both to ingest and to read."""
    gate_postgres_url: SecretStr | None = None
    """Where the scratch lake's temporary schema is made. By default in our Postgres."""
    gate_schedule: str = Field(default="35 * * * *", pattern=r"^\S+( \S+){4}$")
    """When Dagster runs the gate, as a cron expression in UTC."""

    @field_validator("gate_budgets", mode="before")
    @classmethod
    def _over_the_defaults(cls, changes: object) -> object:
        if not isinstance(changes, dict) or not all(isinstance(c, dict) for c in changes.values()):
            raise ValueError('write it like {"lookup_warm": {"requests": 2}}')
        if unknown := sorted(changes.keys() - BUDGETS.keys()):
            raise ValueError(f"there is no scenario {unknown[0]!r}; there are {', '.join(BUDGETS)}")
        return {name: each.model_dump() | changes.get(name, {}) for name, each in BUDGETS.items()}
