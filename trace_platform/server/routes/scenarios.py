"""Collections of evaluation scenarios."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trace_platform.datasets.tabular.options import DateOrder, EpochUnit, ReadOptions
from trace_platform.errors import NotFoundError
from trace_platform.evaluation.scenarios import saving
from trace_platform.evaluation.scenarios.from_traces import scenarios_of
from trace_platform.evaluation.scenarios.queries import Collections, Scenarios
from trace_platform.evaluation.scenarios.records import read_scenarios
from trace_platform.evaluation.scores.search import with_scores
from trace_platform.query.search.choice import search_for
from trace_platform.server.bodies import read_body
from trace_platform.server.selection import Selected, Start, Values, given
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile

router = APIRouter(prefix="/v1/eval-scenarios", tags=["Evaluation"])

End = Annotated[str | None, Query(description="Exclusive.")]
_FORMATS = ("application/json", "application/x-ndjson", "text/csv")


@router.get("", summary="Every collection")
async def list_collections(
    request: Request, start: Start = None, end: End = None, explain: bool = False
) -> Response:
    query = Collections(start=start, end=end)
    return await service_of(request).answer(request, query, "collections", explain=explain)


@router.put(
    "/{collection}",
    summary="Save scenarios, each in place of any that has its id",
    openapi_extra={"requestBody": {"required": True, "content": {name: {} for name in _FORMATS}}},
)
async def save_scenarios(
    request: Request,
    collection: str,
    id_field: Annotated[str | None, Query(description="The field that holds each id.")] = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    epoch_unit: EpochUnit | None = None,
    timezone: str = "UTC",
) -> Response:
    service = service_of(request)
    lake = service.platform.lake
    options = ReadOptions(
        delimiter=delimiter,
        encoding=encoding,
        date_order=date_order,
        epoch_unit=epoch_unit,
        timezone=timezone,
        truncate_nanoseconds=True,
        max_bytes=lake.settings.max_request_size,
    )
    with service.batcher.reservation() as room:
        body = await read_body(request, lake.settings.max_request_size, room.grow)

        def work(_: Profile) -> Response:
            saved = saving.save(
                lake.catalog, lake.scanner, collection, read_scenarios(body, options, id_field)
            )
            return json_response(asdict(saved))

        return await service.respond("records", work)


@router.post(
    "/{collection}/from-traces", summary="Save a scenario of each trace that a search finds"
)
async def save_from_traces(
    request: Request,
    collection: str,
    selection: Selected,
    q: Annotated[str, Query(description="TraceQL, like `{ status = error }`.")] = "",
    score: Annotated[list[str] | None, Query(description="Like `quality<0.5`.")] = None,
    trace_id: Values = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, Query(description="The newest traces, up to 10,000.")] = 1000,
) -> Response:
    service = service_of(request)
    lake, engine = service.platform.lake, service.platform.engine
    search = search_for(q, 0, "newest", by_span_time=False)(
        selection=selection, trace_ids=given(trace_id), start=start, end=end, limit=limit
    )

    def work(_: Profile) -> Response:
        found = engine.run(with_scores(search, given(score)))
        ids, window = found.rows["trace_id"].to_pylist(), found.metadata
        if not (made := scenarios_of(engine, ids)):
            raise NotFoundError(
                f"There is nothing to save: of the {len(ids):,} traces that match from "
                f"{window['start']} to {window['end']}, none has a GenAI call with its input."
            )
        saved = saving.save(lake.catalog, lake.scanner, collection, made)
        left_out = {"skipped": len(ids) - len(made), "truncated": bool(window["next_cursor"])}
        return json_response(asdict(saved) | left_out)

    return await service.respond("records", work)


@router.get("/{collection}", summary="A collection's scenarios")
async def load_scenarios(
    request: Request,
    collection: str,
    start: Start = None,
    end: End = None,
    limit: int | None = None,
    cursor: str | None = None,
    explain: bool = False,
) -> Response:
    query = Scenarios(collection=collection, start=start, end=end, limit=limit, cursor=cursor)
    return await service_of(request).answer(request, query, "scenarios", explain=explain)


@router.delete("/{collection}", summary="Delete a collection, or some of its scenarios")
async def delete_scenarios(
    request: Request, collection: str, scenario_id: Annotated[list[str] | None, Query()] = None
) -> Response:
    service = service_of(request)

    def work(_: Profile) -> Response:
        deleted = saving.delete(
            service.platform.lake.catalog,
            service.platform.lake.scanner,
            collection,
            scenario_id or (),
        )
        return json_response({"deleted": deleted})

    return await service.respond("records", work)
