"""Errors as HTTP statuses and RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from trace_platform import errors
from trace_platform.query.render import json_bytes
from trace_platform.storage.scan.budget import AbandonedError

RETRY_SECONDS = 1
_STATUSES: dict[type[errors.PlatformError], int] = {
    errors.InvalidInputError: 400,
    errors.NotFoundError: 404,
    AbandonedError: 408,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.QueryLimitError: 422,
    errors.OverloadedError: 429,
}


def status_of(error: errors.PlatformError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def status_headers(status: int) -> dict[str, str]:
    if status == 401:
        return {"WWW-Authenticate": "Bearer"}
    return {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else {}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    text = detail.encode(errors="replace").decode()
    return Response(
        json_bytes(document | {"detail": text}),
        status,
        {**status_headers(status), **(headers or {})},
        "application/problem+json",
    )


def problem_for(error: errors.PlatformError) -> Response:
    return problem(status_of(error), str(error))


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(errors.PlatformError)
    async def _ours(_: Request, error: errors.PlatformError) -> Response:
        return problem_for(error)

    @app.exception_handler(HTTPException)
    async def _http(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        faults = (
            f"{'.'.join(map(str, f['loc'][1:])) or 'body'}: {f['msg']}" for f in error.errors()
        )
        return problem(400, "; ".join(faults))

    @app.exception_handler(Exception)
    async def _unexpected(_: Request, error: Exception) -> Response:
        return problem(500, "The server failed unexpectedly; its log has the cause.")
