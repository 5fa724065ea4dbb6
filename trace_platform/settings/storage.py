from datetime import timedelta
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import Field, SecretStr, field_validator

from trace_platform.settings.kinds import MIB, Group, Interval, Size

_SCHEMES = ("s3", "gs", "az", "file")


class StorageSettings(Group):
    """Storage"""

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("trace-platform"))
    """Holds the default lake, the embedded Postgres and Dagster's home. A per-user data folder."""
    lake_url: str | None = None
    """A path, or an `s3://`, `gs://` or `az://` URL. By default `lake/` in the home."""
    postgres_url: SecretStr | None = None
    """A `postgresql://` URL. By default an embedded server, started on demand."""
    postgres_schema: str = Field(default="trace_platform", pattern=r"^[a-z_][a-z0-9_]{0,62}$")
    """The schema that holds control state."""
    postgres_connections: int = Field(default=10, ge=2)
    """The most pooled connections that one process opens."""
    store_timeout: Interval = timedelta(seconds=30)
    """How long one request to the object store may take."""
    poll_interval: Interval = timedelta(seconds=2)
    """How often Postgres is asked for new commits, in case a notification was lost."""
    delta_log_poll_interval: Interval = timedelta(seconds=60)
    """How often the Delta logs are checked for commits that Postgres never heard of."""
    pin_lifetime: Interval = timedelta(seconds=60)
    """How long a reader's pins outlive its last heartbeat."""
    footer_cache_size: Size = 256 * MIB
    """RAM for Parquet footers and bloom filters."""
    range_cache_size: Size = 256 * MIB
    """RAM for data read from the store."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` writes text to a terminal and JSON lines elsewhere."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severity that is logged."""

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("lake_url")
    @classmethod
    def _known_scheme(cls, url: str | None) -> str | None:
        if url and "://" in url and url.split("://")[0] not in _SCHEMES:
            raise ValueError("must be a path, or start with s3://, gs:// or az://")
        if url and "://" in url and "@" in url.split("/")[2]:
            raise ValueError("must hold no credentials; give them in the cloud's own variables")
        return url

    @field_validator("postgres_url")
    @classmethod
    def _postgres_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("must start with postgresql://")
        return url

    @property
    def lake(self) -> str:
        """The lake as a URL, or as an absolute path where it is local."""
        url = (self.lake_url or str(self.home / "lake")).removeprefix("file://")
        return url.rstrip("/") if "://" in url else str(Path(url).expanduser().absolute())
