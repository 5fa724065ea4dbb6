"""Jaeger's query API, v1 and v3, for Grafana and Jaeger UI."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from fastapi import APIRouter, Request, Response

from trace_platform.errors import NotFoundError, PlatformError
from trace_platform.query.engine import Engine
from trace_platform.query.jaeger import monitor, search, services
from trace_platform.query.jaeger.columns import to_written_v1
from trace_platform.query.jaeger.parameters import MILLISECOND, Parameters
from trace_platform.query.jaeger.traces import SUMMARY_COLUMNS, to_summary
from trace_platform.query.traces.lookup import find_trace
from trace_platform.query.traces.many import find_traces
from trace_platform.server.parameters import TRACE_ID
from trace_platform.server.problems import status_headers, status_of
from trace_platform.server.service import json_response, service_of
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.tables.attribute_values import Json
from trace_platform.telemetry.profile import Profile, Workload

router = APIRouter(prefix="/api", tags=["Jaeger"])


@router.get("/services", summary="Service names")
async def v1_services(request: Request) -> Response:
    return await _answer(request, "stats", lambda engine, _: _v1(services.service_names(engine)))


@router.get("/services/{service:path}/operations", summary="A service's operation names")
async def v1_operation_names(request: Request, service: str) -> Response:
    def ask(engine: Engine, _: Parameters) -> Json:
        return _v1(sorted({each["name"] for each in services.operations(engine, service)}))

    return await _answer(request, "stats", ask)


@router.get("/operations", summary="A service's operations, with their span kinds")
async def v1_operations(request: Request) -> Response:
    return await _answer(request, "stats", lambda engine, given: _v1(_operations(engine, given)))


@router.get("/traces", summary="Whole traces, by search or by traceID")
async def v1_traces(request: Request) -> Response:
    def ask(engine: Engine, given: Parameters) -> Json:
        if ids := [*map(parse_trace_id, given.every("traceID"))]:
            traces = find_traces(engine, ids)
            search.require_few_spans(engine, sum(len(trace.spans) for trace in traces))
        else:
            traces = search.matching_traces(engine, search.v1_search(given, engine.clock()))
        missing = sorted({*ids} - {trace.trace_id for trace in traces})
        errors = [{"msg": "trace not found", "traceID": trace_id} for trace_id in missing]
        return _v1([*map(to_written_v1, traces)]) | {"errors": errors or None}

    return await _answer(request, "search", ask)


@router.get(f"/traces/{TRACE_ID}", summary="One trace")
async def v1_trace(request: Request, trace_id: str) -> Response:
    # `start` and `end` are only hints, and Grafana sends them in the wrong unit.
    return await _answer(
        request,
        "lookup",
        lambda engine, _: _v1([to_written_v1(find_trace(engine.catalog, engine.source, trace_id))]),
    )


@router.get("/dependencies", summary="Calls between services")
async def v1_dependencies(request: Request) -> Response:
    return await _answer(
        request, "stats", lambda engine, given: _v1(services.dependencies(engine, given))
    )


@router.get("/metrics/minstep", summary="The shortest step of a metric, in milliseconds")
async def v1_min_step() -> Response:
    return json_response(_v1([]) | {"data": monitor.MIN_STEP // MILLISECOND})


@router.get("/metrics/{family}", summary="The Monitor tab's latencies, calls or errors")
async def v1_metrics(request: Request, family: str) -> Response:
    return await _answer(
        request, "stats", lambda engine, given: monitor.metric_family(engine, family, given)
    )


@router.get("/v3/services", summary="Service names")
async def v3_services(request: Request) -> Response:
    return await _answer(
        request, "stats", lambda engine, _: {"services": services.service_names(engine)}
    )


@router.get("/v3/operations", summary="A service's operations, with their span kinds")
async def v3_operations(request: Request) -> Response:
    return await _answer(
        request, "stats", lambda engine, given: {"operations": _operations(engine, given)}
    )


@router.get("/v3/traces", summary="The spans of the traces that match, as OTLP/JSON")
async def v3_traces(request: Request) -> Response:
    def ask(engine: Engine, given: Parameters) -> Json:
        traces = search.matching_traces(engine, search.v3_search(given, engine.clock()))
        if not traces:
            raise NotFoundError("No traces found")
        resources = [each for trace in traces for each in trace.to_written_otlp()["resourceSpans"]]
        return {"result": {"resourceSpans": resources}}

    return await _answer(request, "search", ask)


@router.get(f"/v3/traces/{TRACE_ID}", summary="One trace, as OTLP/JSON")
async def v3_trace(request: Request, trace_id: str) -> Response:
    def ask(engine: Engine, _: Parameters) -> Json:
        document = find_trace(engine.catalog, engine.source, trace_id).to_written_otlp()
        return {"result": {"resourceSpans": document.pop("resourceSpans")}, **document}

    return await _answer(request, "lookup", ask)


@router.get("/v3/trace-summaries", summary="A summary of each trace that matches")
async def v3_summaries(request: Request) -> Response:
    def ask(engine: Engine, given: Parameters) -> Json:
        query = search.v3_search(given, engine.clock())
        traces = search.matching_traces(engine, query, SUMMARY_COLUMNS)
        return {"summaries": [*map(to_summary, traces)]}

    return await _answer(request, "search", ask)


def _operations(engine: Engine, given: Parameters) -> list[Json]:
    return services.operations(engine, given.text("service"), given.text("spanKind"))


def _v1(data: Sequence[object]) -> Json:
    return {"data": data, "total": len(data), "limit": 0, "offset": 0, "errors": None}


async def _answer(
    request: Request, workload: Workload, ask: Callable[[Engine, Parameters], Json]
) -> Response:
    """Errors take the shapes that Jaeger's clients know how to show."""
    service, given = service_of(request), Parameters(request.query_params.multi_items())

    def work(profile: Profile) -> Response:
        engine = service.platform.engine
        try:
            with engine.looking_up() if workload != "stats" else nullcontext():
                document = ask(engine, given)
        except PlatformError as error:
            status, cause = status_of(error), str(error)
            if request.url.path.startswith("/api/v3/"):
                document = {"error": {"httpCode": status, "message": cause}}
            else:
                document = _v1([]) | {"data": None, "errors": [{"code": status, "msg": cause}]}
            response = json_response(document)
            response.status_code = status
            response.headers.update(status_headers(status))
            return response
        return json_response(document, profile if given.text("explain") == "true" else None)

    return await service.respond(workload, work, request)
