from datetime import timedelta
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from trace_platform.settings.kinds import MIB, Duration, Group, Interval, Size


class KeepRule(Group):
    """Which whole traces to keep beyond the retention of spans, and for how long."""

    model_config = ConfigDict(extra="forbid")

    query: str | None = None
    """TraceQL. Retention parses it, so that a bad rule stops deleting but never ingest."""
    referred_to_by: Literal["scores", "eval_scenarios"] | None = None
    period: Interval | None = Field(default=None, alias="for")
    """Counted from the trace's last span. Without it, for as long as the trace is referred to."""

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if (self.query is None) == (self.referred_to_by is None):
            raise ValueError('a rule needs either "query" or "referred_to_by".')
        if self.query is not None and self.period is None:
            raise ValueError('a rule with a query needs "for", such as "90d".')
        return self


class MaintenanceSettings(Group):
    """Maintenance"""

    lease_lifetime: Interval = timedelta(seconds=30)
    """How long a task's lease outlives its last heartbeat."""
    rewrite_memory: Size = Field(default=384 * MIB, ge=64 * 1024)
    """Decoded rows that a rewrite holds at once. Its process peaks at about three times this."""
    checkpoint_commits: int = Field(default=50, ge=1)
    """Commits since a table's last checkpoint that call for the next."""
    delta_log_retention: Interval = timedelta(days=2)
    """How long Delta log files are kept. Never less than the vacuum's grace, or than 2 hours."""
    vacuum_grace: Duration = timedelta(hours=24)
    """How long a removed file is kept for readers that hold no pin, such as other engines."""
    unsafe_vacuum: bool = False
    """Allows a grace below the safe minimum of 1 hour."""
    retention: Interval | None = None
    """Dates that ended longer ago are dropped, from every table that expires. Off by default."""
    table_retention: dict[str, Interval] = Field(default_factory=dict)
    """Retention by table, as JSON: `{"trace_spans": "30d"}`. It overrides the lake-wide one.
    `span_metrics`, `service_edges` and `gen_ai_spans` may outlive the spans."""
    keep: tuple[KeepRule, ...] = ()
    """Traces to keep longer, as JSON: `[{"query": "{ status = error }", "for": "90d"}]`."""
    bounds_retention: Interval | None = None
    """How long traces' bounds stay in Postgres. By default as long as their spans."""
    warmup_window: Duration = timedelta(hours=24)
    """How far back from its newest data a server warms a table; 0 turns warmup off."""
    warmup_derived_window: Duration = timedelta(days=90)
    """The same for derived tables and the attribute index, whose footers are small."""
    warmup_files: int = Field(default=2000, ge=1)
    """The most files that one warmup tries."""
    warmup_size: Size = 128 * MIB
    """The most bytes of footers that one warmup covers. Never more than the footer cache."""
    warmup_concurrency: int = Field(default=16, ge=1, le=64)
    """Requests that a warmup has in flight."""
    warmup_timeout: Interval = timedelta(seconds=30)
    """How long one warmup may take."""
    ready_after_warmup: bool = False
    """Whether `/readyz` waits for a server's first warmup."""
