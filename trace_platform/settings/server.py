import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from trace_platform.settings.kinds import Group


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]{16,512}", token.get_secret_value()):
        raise ValueError(
            "a token is 16 to 512 letters, digits and ._~+/=- ; `openssl rand -hex 32` makes one"
        )
    return token


def _origin(origin: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#*\s]+/?", origin):
        raise ValueError("an origin is a scheme and a host, like https://app.example.com")
    return origin.rstrip("/").lower()


def _host(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+", host):
        raise ValueError("a host is a name with no scheme, port or wildcard")
    return host.rstrip(".").lower()


_LIST = BeforeValidator(_split)
Tokens = Annotated[tuple[Annotated[SecretStr, AfterValidator(_token)], ...], NoDecode, _LIST]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], NoDecode, _LIST]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], NoDecode, _LIST]


class ServerSettings(Group):
    """The server"""

    server_role: Literal["all", "ingest", "query"] = "all"
    """An `ingest` server only takes spans; a `query` server does everything else."""
    dagster_url: str | None = Field(default=None, pattern=r"^https?://[^\s@]+$")
    """Where browsers reach Dagster's UI, for the pages' links. `up` sets it."""
    ingest_tokens: Tokens = ()
    """Bearer tokens that may send data, separated by commas. Any token turns access control on."""
    read_tokens: Tokens = ()
    """Bearer tokens that may query."""
    admin_tokens: Tokens = ()
    """Bearer tokens that may do everything."""
    allow_anonymous: bool = False
    """Listen beyond loopback with no tokens, as `serve --allow-anonymous` does."""
    allowed_hosts: Hosts = ()
    """With no tokens: names, beside `localhost`, under which the server may be read."""
    allowed_origins: Origins = ()
    """Other sites whose pages may call the server, such as an app with a browser SDK."""
    tls_certificate: str | None = None
    """The path of a PEM certificate chain. With `tls_key`, HTTP and gRPC both use TLS."""
    tls_key: str | None = None
    """The path of the certificate's PEM private key."""
