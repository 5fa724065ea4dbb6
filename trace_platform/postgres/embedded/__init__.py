"""The embedded Postgres: one cluster for each home, started on demand, shared by its processes."""

from trace_platform.postgres.embedded.cluster import ensure_running, running_url, stop
from trace_platform.postgres.embedded.databases import ensure_database

__all__ = ["ensure_database", "ensure_running", "running_url", "stop"]
