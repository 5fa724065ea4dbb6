"""The pages' sign-in: a token is exchanged for a cookie that scripts cannot see."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError

from trace_platform.errors import InvalidInputError
from trace_platform.server.access import SESSION_COOKIE, SESSION_LIFETIME, refusal
from trace_platform.server.bodies import read_body
from trace_platform.server.service import json_response, service_of

_MAX_BODY = 4096

router = APIRouter(tags=["Access"])


class SignIn(BaseModel):
    """The body of a request to sign in."""

    token: str


@router.get("/v1/session", summary="Whether a sign-in is needed, and whether this caller has one")
async def get_session(request: Request) -> Response:
    return await _state(request, request.cookies.get(SESSION_COOKIE, ""))


@router.post(
    "/v1/session",
    summary="Sign in with a token that may read",
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": SignIn.model_json_schema()}}}
    },
)
async def sign_in(request: Request) -> Response:
    tokens = service_of(request).tokens
    try:
        token = SignIn.model_validate_json(await read_body(request, _MAX_BODY)).token
    except ValidationError:
        raise InvalidInputError('The body must be {"token": "…"}.') from None
    if not tokens.required:
        return await _state(request, "")
    held = tokens.scopes(f"Bearer {token}")
    if "read" not in held:
        raise HTTPException(*refusal(held, "read") if held else (401, "That token is not valid."))
    session = await service_of(request).sessions.begin(token)
    response = await _state(request, session)
    # Behind a proxy that ends TLS, only the Origin shows how the browser came.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    lifetime = int(SESSION_LIFETIME.total_seconds())
    response.set_cookie(
        SESSION_COOKIE, session, lifetime, secure=secure, httponly=True, samesite="strict"
    )
    return response


@router.delete("/v1/session", summary="Sign out, which ends the session on every server")
async def sign_out(request: Request) -> Response:
    await service_of(request).sessions.end(request.cookies.get(SESSION_COOKIE, ""))
    response = await _state(request, "")
    response.delete_cookie(SESSION_COOKIE, httponly=True, samesite="strict")
    return response


async def _state(request: Request, session: str) -> Response:
    service = service_of(request)
    held = await service.sessions.scopes(request.headers.get("authorization", ""), session)
    response = json_response(
        {"required": service.tokens.required, "signed_in": "read" in held, "scopes": sorted(held)}
    )
    response.headers["Cache-Control"] = "no-store"
    return response
