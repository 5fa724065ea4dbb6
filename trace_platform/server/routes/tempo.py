"""Tempo's query API, for Grafana's Tempo data source and Traces Drilldown."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from trace_platform.errors import PlatformError
from trace_platform.query.engine import Engine
from trace_platform.query.tempo import metrics, search, tags, traces
from trace_platform.query.tempo.parameters import Parameters
from trace_platform.query.traces.lookup import Trace, find_trace
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.problems import status_headers, status_of
from trace_platform.server.responses import PiecewiseResponse
from trace_platform.server.service import json_response, service_of
from trace_platform.tables.attribute_values import Json
from trace_platform.telemetry.profile import Profile, Workload

_PROTOBUF = "application/protobuf"
_TEMPO_VERSION = "2.9.0"
"""Clients decide by this which of Tempo's routes they may use."""

router = APIRouter(prefix="/tempo/api", tags=["Tempo"])


@router.get("/echo", summary="Grafana's test of the connection")
async def echo() -> Response:
    return PlainTextResponse("echo")


@router.get("/status/buildinfo", summary="The version of Tempo whose API this is, and our own")
async def build_info() -> Response:
    ours = f"trace-platform {version('trace-platform')}"
    blank = dict.fromkeys(("branch", "buildDate", "buildUser", "goVersion"), "")
    return json_response({"version": _TEMPO_VERSION, "revision": ours, **blank})


@router.get(f"/traces/{TRACE_ID}", summary="One trace, as JSON or as protobuf by Accept")
async def v1_trace(request: Request, trace_id: str) -> Response:
    return await _trace(request, trace_id, traces.v1_protobuf, traces.v1_json)


@router.get(f"/v2/traces/{TRACE_ID}", summary="One trace, and whether it is partial")
async def v2_trace(request: Request, trace_id: str) -> Response:
    return await _trace(request, trace_id, traces.v2_protobuf, traces.v2_json)


@router.get("/search", summary="Traces by a TraceQL query, or by tags")
async def search_traces(request: Request) -> Response:
    return await _answer(request, "search", search.search)


@router.get("/search/tags", summary="Attribute keys")
async def v1_tag_names(request: Request) -> Response:
    return await _answer(request, "stats", tags.v1_names)


@router.get("/v2/search/tags", summary="Attribute keys and intrinsics, by scope")
async def v2_tag_names(request: Request) -> Response:
    return await _answer(request, "stats", tags.v2_names)


@router.get("/search/tag/{tag:path}/values", summary="An attribute's values")
async def v1_tag_values(request: Request, tag: str) -> Response:
    return await _answer(request, "stats", partial(tags.v1_values, tag=tag))


@router.get("/v2/search/tag/{tag:path}/values", summary="A field's values, with their types")
async def v2_tag_values(request: Request, tag: str) -> Response:
    return await _answer(request, "stats", partial(tags.v2_values, tag=tag))


@router.get("/metrics/query_range", summary="TraceQL metrics by step, with exemplars")
async def metrics_over_range(request: Request) -> Response:
    return await _answer(request, "stats", metrics.over_range)


@router.get("/metrics/query", summary="TraceQL metrics, as one value for the whole window")
async def metrics_at_instant(request: Request) -> Response:
    return await _answer(request, "stats", metrics.at_instant)


async def _trace(
    request: Request,
    trace_id: str,
    as_protobuf: Callable[[Trace], bytes],
    as_json: Callable[[Trace], Json],
) -> Response:
    """`start` and `end` are not read: they help Tempo to find a trace, which needs no help here."""

    def ask(engine: Engine) -> Response:
        with engine.looking_up():
            trace = find_trace(engine.catalog, engine.source, trace_id)
            if "protobuf" in request.headers.get("accept", ""):
                return PiecewiseResponse([as_protobuf(trace)], _PROTOBUF)
            return json_response(as_json(trace))

    return await _respond(request, "lookup", ask)


async def _answer(
    request: Request, workload: Workload, ask: Callable[[Engine, Parameters], Json]
) -> Response:
    given = Parameters(request.query_params)
    return await _respond(request, workload, lambda engine: json_response(ask(engine, given)))


async def _respond(
    request: Request, workload: Workload, ask: Callable[[Engine], Response]
) -> Response:
    """An error is plain text, since Grafana shows the body as it comes."""
    service = service_of(request)

    def work(_: Profile) -> Response:
        try:
            return ask(service.platform.engine)
        except PlatformError as error:
            status = status_of(error)
            cause = str(error).encode(errors="replace")
            return PlainTextResponse(cause, status, status_headers(status))

    return await service.respond(workload, work, request)
