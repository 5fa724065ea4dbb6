"""What a command works on: the HTTP API, or the lake itself.

A command that the API can serve is written once, as requests. They go to the server at
TRACE_PLATFORM_URL. Without one, the same routes answer them in this process, from the lake.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from trace_platform.cli.output import complain, print_table
from trace_platform.cli.selection import remark
from trace_platform.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from trace_platform.cli.api import Api
    from trace_platform.runtime import Platform
    from trace_platform.settings import Settings

_TIMEOUT_SECONDS = 600
_RETRIES = 3


def settings() -> "Settings":
    """The environment's settings, with logging set up as they say."""
    from trace_platform.settings import load_settings, warn_of_unknown_variables
    from trace_platform.telemetry.logs import configure_logs

    loaded = load_settings()
    configure_logs(loaded.log_format, loaded.log_level)
    warn_of_unknown_variables()
    return loaded


def server_url() -> str | None:
    return os.environ.get("TRACE_PLATFORM_URL") or None


def lake_settings() -> "Settings":
    """The settings, for a command that no server can run.

    Someone who has named a server may expect it to act there, so they are told where it does.
    """
    from trace_platform.runtime import lake_exists

    loaded = settings()
    if server_url():
        notice = "This command works on the lake directly, not through TRACE_PLATFORM_URL"
        if not (loaded.lake_url or loaded.postgres_url or lake_exists(loaded)):
            raise InvalidInputError(
                f"{notice}, and there is no lake at {loaded.lake}. Run it with the server's "
                "TRACE_PLATFORM_LAKE_URL and TRACE_PLATFORM_POSTGRES_URL."
            )
        complain(f"{notice}. The lake is {loaded.lake}.")
    return loaded


def platform(*, writes: bool = False, **overrides: Any) -> AbstractContextManager["Platform"]:
    """Open the lake, with any settings overridden. Only a command that writes makes a new one."""
    from trace_platform.runtime import lake_exists, open_platform

    loaded = lake_settings().model_copy(update=overrides)
    if (not writes or server_url()) and not lake_exists(loaded):
        raise NotFoundError(
            f"There is no lake at {loaded.lake} yet. `trace-platform up` or `ingest` makes one. "
            "TRACE_PLATFORM_LAKE_URL names another"
            + ("." if server_url() else ", and TRACE_PLATFORM_URL names a server to ask.")
        )
    return open_platform(loaded, writes=writes)


@contextmanager
def api(*, writes: bool = False) -> Iterator["Api"]:
    from trace_platform.cli.api import Api
    from trace_platform.client.connection import Connection

    warn = cache(complain)  # Each warning once, however many requests the command makes.
    with ExitStack() as stack:
        if url := server_url():
            token = os.environ.get("TRACE_PLATFORM_TOKEN", "").strip()
            connection = Connection(url, token, _TIMEOUT_SECONDS, _RETRIES, warn=warn)
        else:
            opened = stack.enter_context(platform(writes=writes))
            from trace_platform.server.in_process import in_process_api

            routes = stack.enter_context(in_process_api(opened))
            connection = Connection(
                "http://localhost", "", _TIMEOUT_SECONDS, 0, transport=routes, warn=warn
            )
        yield Api(stack.enter_context(closing(connection)))


def ask(path: str, options: Mapping[str, object] | None = None, *, as_json: bool) -> dict[str, Any]:
    """The API's answer to a GET. With `as_json` it is also printed."""
    with api() as opened:
        reply = opened.get(path, options)
    if as_json:
        reply.print()
    return reply.document


def show(
    path: str,
    options: Mapping[str, object],
    rows: str = "rows",
    columns: Sequence[str] | None = None,
    *,
    as_json: bool,
) -> dict[str, Any]:
    """As `ask`, and without `as_json` the answer's `rows` are printed as a table."""
    answer = ask(path, options, as_json=as_json)
    if not as_json:
        print_table(answer[rows], columns)
        remark(answer, len(answer[rows]))
    return answer


def change(
    method: str,
    path: str,
    options: Mapping[str, object] | None = None,
    *,
    body: bytes | None = None,
    repeatable: bool = True,
    as_json: bool,
) -> dict[str, Any]:
    """As `ask`, for a request that writes. One that is not `repeatable` is never sent twice."""
    with api(writes=True) as opened:
        reply = opened.send(method, path, options, body=body, repeatable=repeatable)
    if as_json:
        reply.print()
    return reply.document
