"""One read-only statement over every table."""

import asyncio
import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trace_platform import times
from trace_platform.query.render import NonFinite, json_bytes, non_finite_as_text
from trace_platform.query.sql.messages import to_stream
from trace_platform.query.sql.output import plain_rows, to_csv
from trace_platform.query.sql.statement import Statement
from trace_platform.server.bodies import read_body
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry.profile import Profile, stage

_JSON, _CSV, _ARROW = "application/json", "text/csv", "application/vnd.apache.arrow.stream"
_MAX_BODY_BYTES = 4 * 2**20

router = APIRouter(prefix="/v1/sql", tags=["SQL"])


class SqlRequest(BaseModel):
    """The body of a request to run a statement."""

    model_config = ConfigDict(extra="forbid", strict=True)

    query: str
    parameters: dict[str, Any] | list[Any] = Field([], description="For `$name`, or `$1`.")
    max_rows: int | None = None
    timeout: str | None = Field(None, examples=["10s"])
    id: str | None = Field(None, description="Choose one to be able to cancel the statement.")
    explain: bool = False


@router.post(
    "",
    summary="Run a query; the answer is JSON, or CSV or Arrow by Accept",
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {_JSON: {"schema": SqlRequest.model_json_schema()}},
        }
    },
)
async def post_sql(
    request: Request,
    explain: bool = False,
    explain_in: Annotated[
        Literal["json", "arrow"],
        Query(description="`arrow` answers in Arrow, with `explain` in the schema's metadata."),
    ] = "json",
    non_finite: NonFinite = "null",
) -> Response:
    statement = _statement(await read_body(request, _MAX_BODY_BYTES), explain)
    runner = service_of(request).sql
    media = _preferred(request.headers.get("accept", ""))
    if statement.explain:
        media = _ARROW if explain_in == "arrow" else _JSON

    def work(profile: Profile) -> Response:
        answer = runner.run(statement)
        with stage("materialize"):
            if media == _JSON:
                document = {"rows": plain_rows(answer.rows), **answer.metadata}
                document["columns"] = answer.rows.column_names
                if non_finite == "text":
                    document = non_finite_as_text(document)
                response = json_response(document, profile if statement.explain else None)
            else:
                rows = answer.rows
                if statement.explain:
                    rows = rows.replace_schema_metadata({"explain": json_bytes(profile.explain())})
                body = to_csv(rows) if media == _CSV else to_stream(rows).to_pybytes()
                response = Response(body, media_type=media)
        response.headers["Sql-Truncated"] = str(answer.metadata["truncated"]).lower()
        return response

    # With the body read, the only message still to come is that the client has gone.
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: statement.cancelled.set())
    try:
        return await service_of(request).respond("sql", work)
    finally:
        gone.cancel()


@router.get("", summary="The statements that this server is running, or has waiting")
def get_statements(request: Request) -> Response:
    by_worker = service_of(request).ask_every_worker("statements")
    return json_response({"statements": [each for some in by_worker for each in some]})


@router.delete("/{statement_id}", summary="Cancel a statement", status_code=204)
async def cancel_statement(request: Request, statement_id: str) -> None:
    # Not on the threads of queries, which the statement to be cancelled may be keeping busy.
    ask = service_of(request).ask_every_worker
    if all(refusals := await asyncio.to_thread(ask, "cancel", statement_id)):
        raise refusals[0]


def _statement(body: bytes, explain: bool) -> Statement:
    try:
        asked = SqlRequest.model_validate_json(body)
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
    chosen: dict[str, Any] = {} if asked.id is None else {"id": asked.id}
    timeout = None if asked.timeout is None else times.parse_duration(asked.timeout)
    return Statement(
        asked.query, asked.parameters, asked.max_rows, timeout, explain or asked.explain, **chosen
    )


def _preferred(accept: str) -> str:
    weights = {}
    for offer in accept.lower().split(","):
        media = offer.partition(";")[0].strip()
        weight = re.search(r";\s*q=([01](\.\d+)?)", offer)
        weights[media] = float(weight[1]) if weight else 1
    return max((_JSON, _CSV, _ARROW), key=lambda media: weights.get(media, 0))
