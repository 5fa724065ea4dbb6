from datetime import timedelta

from pydantic import Field

from trace_platform.settings.kinds import MIB, Group, Interval, Names, Size

AGENT_NAME = "gen_ai.agent.name"
"""Names an entity only on a span that has no other entity attribute, or one agent would be two."""


class QuerySettings(Group):
    """Queries"""

    default_window: Interval = timedelta(hours=24)
    """How far back from its end a query with no start looks."""
    entity_attributes: Names = ("entity.id", "gen_ai.agent.id", AGENT_NAME)
    """The span or resource attributes that name a watched model or agent, separated by commas.
    `gen_ai.agent.name` counts only on a span that has none of the others.
    After a change, derive the dates again that it should apply to."""
    max_trace_spans: int = Field(default=200_000, ge=1)
    """A trace with more spans comes back flagged as partial."""
    max_scan_size: Size = 2048 * MIB
    """Bytes that one query may read."""
    max_query_memory: Size = 1024 * MIB
    """Bytes of decoded rows that one query may hold."""
    max_lookup_memory: Size = 1024 * MIB
    """Bytes that all lookups in one server may hold together. Those that do not fit wait, and one
    that needs more by itself runs beside small ones only."""
    max_query_rows: int = Field(default=100_000, ge=1)
    """Rows in one answer."""
    max_query_buckets: int = Field(default=25_000, ge=1)
    """Time buckets in one answer."""
    max_query_ids: int = Field(default=1_000_000, ge=1)
    """Trace ids that one step of a query may hand to the next."""
    query_timeout: Interval = timedelta(seconds=60)
    """How long one query or lookup may run."""
    max_concurrent_queries: int = Field(default=4, ge=1)
    """Searches and dashboards that run at once in one server. Lookups are not counted."""
    max_waiting_queries: int = Field(default=32, ge=0)
    """Queries that may wait for their turn, and as many large lookups. Past it,
    callers are told to retry."""
    result_cache_size: Size = 128 * MIB
    """RAM for answers; 0 turns the cache off."""
    result_cache_ttl: Interval = timedelta(minutes=5)
    """How long an answer is kept. It frees memory only: new data changes the key."""
