"""Dagster's storage in our Postgres. `dagster.yaml` names this class."""

from typing import Any

from dagster._serdes import ConfigurableClassData
from dagster_postgres import DagsterPostgresStorage

from trace_platform.control import embedded
from trace_platform.errors import UnavailableError
from trace_platform.runtime import postgres_url
from trace_platform.settings import Settings, load_settings

_SUFFIX = "_dagster"
_LONGEST_NAME = 63


class PostgresStorage(DagsterPostgresStorage):
    """Dagster's own Postgres storage, at the URL that our settings lead to."""

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(
        cls, inst_data: ConfigurableClassData | None, config_value: object
    ) -> "PostgresStorage":
        return cls(storage_url(load_settings()), inst_data=inst_data)


def storage_url(settings: Settings) -> str:
    """As SQLAlchemy takes it. The default database is created if it is missing."""
    if settings.dagster_postgres_url:
        url = settings.dagster_postgres_url.get_secret_value()
    else:
        name = settings.postgres_schema[: _LONGEST_NAME - len(_SUFFIX)] + _SUFFIX
        cluster = postgres_url(settings)
        try:
            url = embedded.ensure_database(cluster, name)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}\nDagster keeps its history there. To give it another database, set "
                "TRACE_PLATFORM_DAGSTER_POSTGRES_URL."
            ) from None
    # SQLAlchemy's default driver is psycopg 3, which Dagster cannot use.
    return f"postgresql+psycopg2://{url.partition('://')[2]}"
