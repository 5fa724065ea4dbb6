"""Requests, their retries, and the server's refusals as exceptions."""

import inspect
import random
import re
import ssl
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx

from trace_platform import errors
from trace_platform.client.arguments import query_string

Json = dict[str, Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_LARGEST_PAGE = 10_000


class IncompleteAnswerWarning(UserWarning):
    """The answer was cut short at a limit, or is stale."""


_ERRORS: dict[int, type[errors.PlatformError]] = {
    400: errors.InvalidInputError,
    401: errors.AccessDeniedError,
    403: errors.AccessDeniedError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.QueryLimitError,
    429: errors.OverloadedError,
    **dict.fromkeys((502, 503, 504), errors.UnavailableError),
}


class Connection:
    """Sends requests to one server, tries them again while it is busy, and follows pages."""

    def __init__(
        self,
        url: str,
        token: str,
        timeout: float,
        retries: int,
        verify: ssl.SSLContext | bool = True,
        transport: httpx.BaseTransport | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        # Checked here, since the HTTP library's own error would quote the token.
        if not re.fullmatch("[!-~]*", token):
            raise errors.InvalidInputError("A token has no spaces, and only ASCII characters.")
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise errors.InvalidInputError("The server's URL must be like http://localhost:4318.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(
            base_url=url, headers=headers, timeout=timeout, verify=verify, transport=transport
        )
        self._url, self._retries = url, retries
        self._warn = warn or warn_incomplete

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
    ) -> httpx.Response:
        """A request that is not `repeatable` is sent once, since it may have taken effect."""
        params, attempt = query_string(query or {}), 0
        retries = self._retries if repeatable else 0
        while True:
            pause = _FIRST_PAUSE * 2 ** min(attempt, 10)
            try:
                response = self._http.request(
                    method, path, params=params, content=body, headers=headers
                )
            except (httpx.InvalidURL, UnicodeEncodeError) as error:
                raise errors.InvalidInputError(f"The request cannot be sent: {error}") from None
            except httpx.TransportError as error:
                # A server that is still working on the request gains nothing from a second.
                if attempt >= retries or isinstance(error, httpx.ReadTimeout):
                    cause = str(error) or type(error).__name__
                    raise errors.UnavailableError(f"{self._url} did not answer: {cause}") from error
            else:
                if response.is_success:
                    self._warn_if_thinned(response)
                    return response
                refusal = _refusal(response)
                passing = isinstance(refusal, errors.OverloadedError | errors.UnavailableError)
                if attempt >= retries or not passing:
                    raise refusal
                with suppress(KeyError, ValueError):
                    pause = max(pause, int(response.headers["Retry-After"]))
            time.sleep(min(pause, _LONGEST_PAUSE) * random.uniform(1, 1.5))
            attempt += 1

    def get(self, path: str, query: Mapping[str, object] | None = None) -> Json:
        answer: Json = self.send("GET", path, query).json()
        if answer.get("stale"):
            warn_incomplete(f"The answer is complete only up to {answer['complete_until']}.")
        if unlinked := answer.get("unlinked_spans"):
            warn_incomplete(f"{unlinked:,} spans of very large traces were not fully linked.")
        if late := answer.get("late_spans"):
            warn_incomplete(
                f"From {late[0]['start']} to {late[-1]['end']}, spans that were sent after "
                "retention ran are not counted."
            )
        return answer

    def pages(
        self, path: str, rows: str, query: Mapping[str, object], size: int
    ) -> Iterator[list[Json]]:
        query = {**query, "limit": size}
        while True:
            answer = self.get(path, query)
            yield answer[rows]
            if not answer["next_cursor"]:
                return
            # The first page's window holds for all, or `now-1h` would move between them.
            window: Json = {name: answer[name] for name in ("start", "end") if name in answer}
            query = {**query, **window, "cursor": answer["next_cursor"]}

    def rows(
        self, path: str, rows: str, query: Mapping[str, object], limit: int | None
    ) -> list[Json]:
        """Up to `limit` rows, or all of them, from as many pages as that takes."""
        found: list[Json] = []
        size = _LARGEST_PAGE if limit is None else min(limit, _LARGEST_PAGE)
        for page in self.pages(path, rows, query, size):
            found += page
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]

    def _warn_if_thinned(self, response: httpx.Response) -> None:
        if thinned := response.headers.get("Thinned"):
            start, _, end = thinned.partition("/")
            self._warn(
                f"This is partial: from {start} to {end}, retention has left only the traces "
                "that were kept."
            )


def warn_incomplete(message: str) -> None:
    """At the caller's own line, since Python shows a warning once for each place."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, IncompleteAnswerWarning, stacklevel=level)


def _refusal(response: httpx.Response) -> errors.PlatformError:
    detail = f"The server answered {response.status_code} {response.reason_phrase}."
    with suppress(ValueError, KeyError, TypeError):  # A proxy's own page is no problem document.
        detail = response.json()["detail"]
    return _ERRORS.get(response.status_code, errors.PlatformError)(detail)
