"""Users' own tables."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from trace_platform.datasets.inserts import insert
from trace_platform.datasets.queries import (
    DatasetPreview,
    DatasetStatistics,
    describe_dataset,
    list_datasets,
)
from trace_platform.datasets.registry import register
from trace_platform.datasets.schemas import read_schema
from trace_platform.datasets.tabular.options import DateOrder, DecimalMark, EpochUnit, ReadOptions
from trace_platform.maintenance.erasure.datasets import delete_rows, drop_dataset
from trace_platform.maintenance.job import TaskOptions
from trace_platform.query.render import NonFinite, document, non_finite_as_text
from trace_platform.server.bodies import read_body
from trace_platform.server.service import json_response, service_of
from trace_platform.tables.datasets import define
from trace_platform.telemetry.profile import Profile

router = APIRouter(prefix="/v1/datasets", tags=["Datasets"])
_LEASE_PATIENCE = 20
"""Seconds that a delete waits for maintenance to let go of the table."""


def _body(*media_types: str) -> dict[str, Any]:
    """Describes for OpenAPI a body that the route reads itself."""
    binary = ("application/vnd.apache.arrow.stream", "application/vnd.apache.parquet")
    content: dict[str, Any] = {name: {} for name in (*media_types, *binary)}
    return {"requestBody": {"required": True, "content": content}}


async def _read_options(
    delimiter: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    epoch_unit: EpochUnit | None = None,
    timezone: str = "UTC",
    truncate_nanoseconds: bool = False,
    ignore_unknown_columns: bool = False,
) -> ReadOptions:
    return ReadOptions(**locals())


@router.get("", summary="Every dataset")
async def get_datasets(request: Request) -> Response:
    service = service_of(request)
    return await service.respond(
        "records",
        lambda _: json_response({"datasets": list_datasets(service.platform.lake.catalog)}),
    )


@router.put(
    "/{name}",
    summary="Register a dataset from a JSON Schema, or from an Arrow or Parquet schema",
    openapi_extra=_body("application/json"),
)
async def put_dataset(
    request: Request,
    name: str,
    partition_by: Annotated[list[str] | None, Query()] = None,
    description: str = "",
) -> Response:
    service = service_of(request)
    lake = service.platform.lake
    body = await read_body(request, lake.settings.max_request_size)

    def work(_: Profile) -> Response:
        done = register(
            lake.datasets, define(name, read_schema(body), partition_by or (), description)
        )
        response = json_response({"outcome": done.outcome, **describe_dataset(lake.catalog, name)})
        response.status_code = 201 if done.outcome == "created" else 200
        return response

    return await service.respond("records", work)


@router.get("/{name}", summary="A dataset's columns, layout and size")
async def get_dataset(request: Request, name: str) -> Response:
    service = service_of(request)
    return await service.respond(
        "records", lambda _: json_response(describe_dataset(service.platform.lake.catalog, name))
    )


@router.delete("/{name}", summary="Drop a dataset, with all its rows")
async def delete_dataset(request: Request, name: str, dry_run: bool = False) -> Response:
    service, options = service_of(request), TaskOptions(dry_run=dry_run, patience=_LEASE_PATIENCE)
    return await service.respond(
        "records",
        lambda _: json_response(asdict(drop_dataset(service.platform.lake, name, options))),
    )


@router.delete("/{name}/rows", summary="Delete the rows that meet every condition, or all rows")
async def delete_dataset_rows(
    request: Request,
    name: str,
    where: Annotated[list[str] | None, Query(description="Like `region=north`.")] = None,
    everything: Annotated[bool, Query(alias="all")] = False,
    dry_run: bool = False,
) -> Response:
    service, options = service_of(request), TaskOptions(dry_run=dry_run, patience=_LEASE_PATIENCE)

    def work(_: Profile) -> Response:
        done = delete_rows(service.platform.lake, name, where or (), options, everything=everything)
        return json_response(asdict(done))

    return await service.respond("records", work)


@router.post(
    "/{name}/rows",
    summary="Insert JSON, CSV, Arrow or Parquet: every row, or none",
    openapi_extra=_body("application/json", "text/csv"),
)
async def post_rows(
    request: Request,
    name: str,
    options: Annotated[ReadOptions, Depends(_read_options)],
    idempotency_key: Annotated[str | None, Header()] = None,
    key: Annotated[
        str | None, Query(description="An idempotency key that a header cannot hold.")
    ] = None,
) -> Response:
    service = service_of(request)
    lake = service.platform.lake
    key = idempotency_key if key is None else key
    with service.batcher.reservation() as room:
        body = await read_body(request, lake.settings.max_request_size, room.grow)

        def work(_: Profile) -> Response:
            done = insert(lake.datasets, name, body, key=key, options=options)
            return json_response(asdict(done))

        return await service.respond("records", work)


@router.get("/{name}/preview", summary="The newest rows")
async def get_preview(
    request: Request,
    name: str,
    limit: int = 20,
    non_finite: NonFinite = "null",
    explain: bool = False,
) -> Response:
    service = service_of(request)

    def work(profile: Profile) -> Response:
        body = document(service.platform.engine.run(DatasetPreview(name=name, limit=limit)))
        if non_finite == "text":
            body = non_finite_as_text(body)
        return json_response(body, profile if explain else None)

    return await service.respond(DatasetPreview.workload, work, request)


@router.get("/{name}/stats", summary="Nulls, least, greatest and mean value of each column")
async def get_statistics(request: Request, name: str, explain: bool = False) -> Response:
    query = DatasetStatistics(name=name)
    return await service_of(request).answer(request, query, "columns", explain=explain)
