"""The values that an attribute has."""

from fastapi import APIRouter, Request, Response

from trace_platform.query.attribute_values import AttributeValues
from trace_platform.server.selection import End, Selected, Start
from trace_platform.server.service import service_of
from trace_platform.tables.attribute_scopes import AttributeScope

router = APIRouter(tags=["Traces"])


@router.get("/v1/attribute-values", summary="An attribute's commonest values in a window")
async def attribute_values(
    request: Request,
    key: str,
    selection: Selected,
    scope: AttributeScope | None = None,
    prefix: str = "",
    start: Start = None,
    end: End = None,
    limit: int = AttributeValues.limit,
    explain: bool = False,
) -> Response:
    query = AttributeValues(
        key=key, scope=scope, prefix=prefix, selection=selection, start=start, end=end, limit=limit
    )
    return await service_of(request).answer(request, query, "values", explain=explain)
