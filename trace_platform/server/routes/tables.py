"""What the pages show of this installation."""

from fastapi import APIRouter, Request, Response

from trace_platform.query.tables import describe_tables
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile

router = APIRouter(tags=["Tables"])


@router.get("/v1/tables", summary="The built-in tables with their sizes, and Dagster's address")
async def get_tables(request: Request) -> Response:
    service = service_of(request)
    lake = service.platform.lake

    def work(_: Profile) -> Response:
        tables = describe_tables(lake.catalog)
        return json_response({"tables": tables, "dagster_url": lake.settings.dagster_url})

    return await service.respond("records", work)
