"""What there is to search for."""

from fastapi import APIRouter, Request, Response

from trace_platform.query.search.names import AttributeKeys, Operations, Services, extent
from trace_platform.server.selection import End, Start
from trace_platform.server.service import json_response, service_of
from trace_platform.tables.trace_spans import TRACE_SPANS

router = APIRouter(tags=["Traces"])


@router.get("/v1/services", summary="The services in a window")
async def services(
    request: Request,
    start: Start = None,
    end: End = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = Services(start=start, end=end, allow_stale=allow_stale)
    return await service_of(request).answer(request, query, "services", explain=explain)


@router.get("/v1/operations", summary="The span names in a window")
async def operations(
    request: Request,
    service: str | None = None,
    start: Start = None,
    end: End = None,
    allow_stale: bool = False,
    explain: bool = False,
) -> Response:
    query = Operations(start=start, end=end, service=service or None, allow_stale=allow_stale)
    return await service_of(request).answer(request, query, "operations", explain=explain)


@router.get("/v1/attribute-keys", summary="The attribute keys in a window")
async def attribute_keys(
    request: Request,
    service: str | None = None,
    start: Start = None,
    end: End = None,
    explain: bool = False,
) -> Response:
    query = AttributeKeys(start=start, end=end, service=service or None)
    return await service_of(request).answer(request, query, "keys", explain=explain)


@router.get("/v1/extent", summary="The times that the stored spans cover")
def get_extent(request: Request) -> Response:
    return json_response(extent(service_of(request).platform.lake.catalog.snapshot(TRACE_SPANS)))
