"""One span, written through a running server and read back."""

import secrets
import time
from typing import Any

import httpx

from trace_platform import times
from trace_platform.checks.local_server import local_server_url
from trace_platform.checks.model import Verdict, skipped
from trace_platform.errors import NotFoundError, UnavailableError
from trace_platform.postgres import pins
from trace_platform.runtime import Platform
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.trace_spans import CANARY_DAY, CANARY_SERVICE, TRACE_SPANS

_PATIENCE_SECONDS = 15
_ADVICE = "See the server's log, TRACE_PLATFORM_GATE_SERVER_URL and TRACE_PLATFORM_GATE_TOKEN."


def check_canary(platform: Platform) -> Verdict:
    settings = platform.settings
    url, token = settings.gate_server_url, settings.gate_token
    if not url and (local := local_server_url(settings)) and _has_servers(platform):
        url, token = local, token or next(iter(settings.admin_tokens), None)
    if not url:
        return skipped("TRACE_PLATFORM_GATE_SERVER_URL names no server")
    headers = {"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else {}
    try:
        with httpx.Client(headers=headers, timeout=_PATIENCE_SECONDS) as client:
            read_url = settings.gate_query_url or url
            return _write_and_read(platform, client, url.rstrip("/"), read_url.rstrip("/"))
    except httpx.HTTPStatusError as error:
        answer = error.response
        fault = f"was answered with {answer.status_code} by {answer.url}: {answer.text[:200]!r}"
    except httpx.LocalProtocolError:  # Its text would show the token.
        fault = "has a token that cannot be sent in a header"
    except httpx.TransportError as error:
        if TRACE_SPANS.name not in platform.lake.catalog.handles:
            return skipped(f"no server has made this lake yet, and none runs at {url}")
        if not _has_servers(platform):
            detail = f"The canary had nothing to do: no server runs on this lake, or at {url}."
            return Verdict(passed=False, detail=detail, only_warns=True)
        fault = f"got no answer from {error.request.url}: {error!r}"
    return Verdict(passed=False, detail=f"The canary {fault}. {_ADVICE}")


def _write_and_read(
    platform: Platform, client: httpx.Client, write_url: str, read_url: str
) -> Verdict:
    start = (CANARY_DAY * times.DAY + secrets.randbelow(times.HOUR)) * 1000
    span = {
        "traceId": secrets.token_hex(16),
        "spanId": secrets.token_hex(8),
        "name": "canary",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 1),
        "attributes": [_attribute("sent_at", times.rfc3339(times.now()))],
    }
    resource = {"attributes": [_attribute("service.name", CANARY_SERVICE)]}
    request = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}
    began = time.monotonic()
    client.post(f"{write_url}/v1/traces", json=request).raise_for_status()
    written = time.monotonic()
    # Behind a load balancer another server may answer, which hears of the commit a little later.
    while (answer := client.get(f"{read_url}/v1/traces/{span['traceId']}")).status_code == 404:
        if time.monotonic() > written + _PATIENCE_SECONDS:
            break
        time.sleep(0.1)
    figures = {
        "sample_size": 1,
        "write_ms": round((written - began) * 1000, 1),
        "read_back_ms": round((time.monotonic() - written) * 1000, 1),
    }
    resources = answer.raise_for_status().json()["resourceSpans"]
    found = [s for each in resources for scope in each["scopeSpans"] for s in scope["spans"]]
    if [{name: each.get(name) for name in span} for each in found] != [span]:
        detail = f"The canary's trace {span['traceId']} came back changed. {_ADVICE}"
        return Verdict(passed=False, detail=detail, figures=figures)
    if not _is_stored(platform, str(span["traceId"])):
        detail = (
            f"The server at {write_url} wrote the canary to another lake. "
            "Check TRACE_PLATFORM_LAKE_URL and TRACE_PLATFORM_GATE_SERVER_URL."
        )
        return Verdict(passed=False, detail=detail, figures=figures)
    detail = f"The trace {span['traceId']} was written through {write_url} and read back."
    return Verdict(passed=True, detail=detail, figures=figures)


def _is_stored(platform: Platform, trace_id: str) -> bool:
    lake = platform.lake
    try:
        lake.catalog.handle(TRACE_SPANS).refresh("background")
    except NotFoundError:
        return False
    snapshot = lake.catalog.snapshot(TRACE_SPANS)
    canaries = [file for file in snapshot.files() if file.day == CANARY_DAY]
    plan = lake.scanner.plan(snapshot, OneOf("trace_id", [trace_id]), among=canaries)
    return bool(len(lake.scanner.read(plan, ["trace_id"])))


def _attribute(key: str, text: str) -> dict[str, Any]:
    return {"key": key, "value": {"stringValue": text}}


def _has_servers(platform: Platform) -> bool:
    try:
        database = platform.lake.database
        return 1 not in database.pending_migrations() and bool(pins.live_servers(database))
    except UnavailableError:  # The check of the control schema says why.
        return False
