"""Who may do what: tokens, their scopes, and the scope that each request needs."""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from datetime import timedelta
from typing import Literal

from trace_platform import times
from trace_platform.settings import Settings

Scope = Literal["ingest", "read", "admin"]

EVERYTHING = frozenset[Scope]({"ingest", "read", "admin"})
SESSION_COOKIE = "trace_platform_session"
SESSION_LIFETIME = timedelta(days=7)

# Matched against "METHOD /path". Whatever is not listed needs `read` to GET, and else `admin`.
PROBES = re.compile(r"GET /(healthz|readyz)")
SPANS = re.compile(r"POST /(v1/traces|v1/import|api/v2/spans|api/public/otel/v1/traces)")
_OPEN = re.compile(
    rf"{PROBES.pattern}|GET /(|favicon\.\w+|(static|ui|docs)(/.*)?|openapi\.json)"
    r"|(GET|POST|DELETE) /v1/session"
)
_READS = re.compile(r"GET .*|POST /v1/(sql|export)|DELETE /v1/sql/[^/]+", re.DOTALL)
_INGESTS = re.compile(
    rf"{SPANS.pattern}|POST /v1/datasets/[^/]+/rows|PUT /v1/eval-scenarios/[^/]+"
    r"|POST /v1/dispatch/ack|POST /v1/scores"
)


def needed_scope(action: str) -> Scope | None:
    """For "METHOD /path"; None where anyone may."""
    if _OPEN.fullmatch(action):
        return None
    if _READS.fullmatch(action):
        return "read"
    return "ingest" if _INGESTS.fullmatch(action) else "admin"


class Tokens:
    """Says what each configured token allows, and signs session cookies with it.

    It holds only digests, so that neither a comparison's timing nor a repr gives a token away.
    """

    def __init__(self, settings: Settings, clock: times.Clock = times.now) -> None:
        self._clock = clock
        scopes: dict[bytes, frozenset[Scope]] = {}
        for tokens, granted in (
            (settings.ingest_tokens, frozenset[Scope]({"ingest"})),
            (settings.read_tokens, frozenset[Scope]({"read"})),
            (settings.admin_tokens, EVERYTHING),
        ):
            for key in (_digest(token.get_secret_value()) for token in tokens):
                scopes[key] = scopes.get(key, frozenset()) | granted
        self._scopes: Mapping[bytes, frozenset[Scope]] = scopes
        self.required = bool(scopes)

    def scopes(self, authorization: str) -> frozenset[Scope]:
        """What an Authorization header allows."""
        if not self.required:
            return EVERYTHING
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() == "bearer":
            return self._scopes.get(_digest(token.strip()), frozenset())
        if scheme.lower() == "basic":
            # Langfuse's exporter sends its secret key as the password. Browsers resend Basic
            # credentials unasked, so they never allow more than sending.
            return self._scopes.get(_digest(_password(token)), frozenset()) & {"ingest"}
        return frozenset()

    def new_session(self, token: str) -> str:
        """A cookie's value: an expiry, a random id, and the token's signature of both."""
        expiry = int((self._clock() + SESSION_LIFETIME).timestamp())
        claim = f"{expiry}.{secrets.token_hex(16)}"
        return f"{claim}.{_signature(_digest(token.strip()), claim)}"

    def has_signed(self, cookie: str) -> bool:
        """Whether the cookie has not expired, and comes from a token that may still read."""
        match = re.fullmatch(r"(([0-9]{1,12})\.[0-9a-f]{32})\.([0-9a-f]{64})", cookie)
        if not match or int(match[2]) <= self._clock().timestamp():
            return False
        readers = (key for key, scopes in self._scopes.items() if "read" in scopes)
        return any(hmac.compare_digest(_signature(key, match[1]), match[3]) for key in readers)


def refusal(held: frozenset[Scope], needed: Scope) -> tuple[int, str]:
    """The status and message for a caller that lacks a scope."""
    if held:
        return 403, f"This needs the {needed} scope, which the token or session does not have."
    return 401, f"This needs a valid token with the {needed} scope: Authorization: Bearer <token>."


def _password(credentials: str) -> str:
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _signature(key: bytes, claim: str) -> str:
    return hmac.new(key, f"session until {claim}".encode(), "sha256").hexdigest()
