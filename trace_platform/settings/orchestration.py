from datetime import date, timedelta

from pydantic import Field, SecretStr, field_validator

from trace_platform.settings.kinds import Group, Interval


class OrchestrationSettings(Group):
    """Dagster"""

    dagster_postgres_url: SecretStr | None = None
    """Dagster's own database. By default `<postgres_schema>_dagster`, made in our Postgres."""
    dagster_derive_interval: Interval = timedelta(minutes=1)
    """How often Dagster looks for spans that are not yet derived."""
    dagster_compact_interval: Interval = timedelta(minutes=2)
    """How often Dagster looks for partitions with too many small files."""
    dagster_run_per_table: bool = False
    """Give each table a maintenance run of its own, for a launcher that spreads runs over nodes."""
    dagster_dates_per_run: int | None = Field(default=None, ge=1)
    """Split backfills, clustering and indexing into runs of this many dates. Off by default."""
    dagster_first_date: date | None = None
    """The assets' first partition. By default the lake's oldest date of the last five years."""
    dagster_run_time_limit: Interval = timedelta(hours=1)
    """How long a run may take. Clustering, indexing and rebuilding get six times as long."""
    dagster_history: Interval = timedelta(days=7)
    """How long Dagster keeps its runs, asset events and check results."""
    dagster_failure_webhook_url: SecretStr | None = None
    """Gets a JSON POST for each Dagster run that fails."""

    @field_validator("dagster_postgres_url")
    @classmethod
    def _dagster_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        return _starting_with(url, "postgresql://", "postgres://")

    @field_validator("dagster_failure_webhook_url")
    @classmethod
    def _webhook_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        return _starting_with(url, "https://", "http://")


def _starting_with(url: SecretStr | None, *schemes: str) -> SecretStr | None:
    if url and not url.get_secret_value().startswith(schemes):
        raise ValueError(f"must start with {' or '.join(schemes)}")
    return url
