"""Postgres URLs, read as libpq reads them."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trace_platform.errors import InvalidInputError


def parse(url: str) -> dict[str, str]:
    """libpq's parameters. Its own complaint would quote the URL, and with it the password."""
    try:
        parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except psycopg.ProgrammingError:
        parts = {"port": "unreadable"}
    # A stray @ or / spills the password into the host or the port.
    if "@" in parts.get("host", "")[1:] or parts.get("port", "").strip("0123456789,"):
        raise InvalidInputError(
            "The Postgres URL is malformed. Percent-encode any space, %, @ or / in its password."
        )
    return parts


def build(parameters: Mapping[str, str]) -> str:
    """A URL that libpq and SQLAlchemy read alike, which takes the hosts to be in its query."""
    rest = dict(parameters)
    user, password, database = (
        quote(rest.pop(name, ""), safe="") for name in ("user", "password", "dbname")
    )
    if "port" in rest and "," not in rest["port"]:
        rest["port"] = ",".join(rest["port"] for _ in rest.get("host", "").split(","))
    login = f"{user}:{password}" if password else user
    query = urlencode(rest, safe="/,", quote_via=quote)
    return f"postgresql://{login}{'@' if login else ''}/{database}{'?' if query else ''}{query}"
