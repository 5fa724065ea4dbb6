"""Dagster's storage in our Postgres. `dagster.yaml` names this class."""

from typing import Any

import sqlalchemy
from dagster_postgres import DagsterPostgresStorage

from trace_platform.errors import UnavailableError
from trace_platform.postgres import embedded, urls
from trace_platform.runtime import postgres_url
from trace_platform.settings import Settings, load_settings

_SUFFIX = "_dagster"
_LONGEST_NAME = 63


class PostgresStorage(DagsterPostgresStorage):
    """Dagster's own Postgres storage, at the URL that our settings lead to."""

    def __init__(self, url: str, inst_data: Any = None) -> None:
        super().__init__(url, inst_data=inst_data)
        if _behind_pooler(url):
            # Dagster's UI would set a statement timeout on sessions that other clients then get.
            for part in (self.run_storage, self.event_log_storage, self.schedule_storage):
                part.optimize_for_webserver = lambda *_, **__: None  # type: ignore[method-assign]

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: object) -> "PostgresStorage":
        return cls(storage_url(load_settings()), inst_data=inst_data)


def _behind_pooler(url: str) -> bool:
    """A pooler makes up the process id that it greets a client with."""
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        process = connection.scalar(sqlalchemy.func.pg_backend_pid())
        return bool(process != connection.connection.get_backend_pid())


def storage_url(settings: Settings) -> str:
    """As SQLAlchemy takes it. The default database is created if it is missing."""
    if settings.dagster_postgres_url:
        url = settings.dagster_postgres_url.get_secret_value()
        # SQLAlchemy takes a list of hosts only in the query.
        if "," in url:
            url = urls.build(urls.parse(url))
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
