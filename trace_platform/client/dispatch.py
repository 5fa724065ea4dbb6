"""`client.dispatch`: the traces that await evaluation."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl
from pydantic import BaseModel

from trace_platform.client.arguments import Time, Values, json_body, segment
from trace_platform.client.connection import Connection
from trace_platform.client.frames import INTEGER, TEXT, TIME, frame

_PAIRS = {
    "entity_id": TEXT,
    "last_start_time": TIME,
    "trace_id": TEXT,
    "span_count": INTEGER,
    "start_time": TIME,
    "end_time": TIME,
}
_ENTITIES = {"entity_id": TEXT, "span_count": INTEGER, "end_time": TIME, "state": TEXT}


class Pair(BaseModel, frozen=True):
    """Names one trace as it is delivered for one watched model or agent."""

    entity_id: str
    trace_id: str


class Receipt(BaseModel, frozen=True):
    """Says what became of the pairs in an acknowledgement."""

    acknowledged: int
    already_acknowledged: int
    grown: tuple[Pair, ...]
    """Their trace has gained spans since it was delivered, so they will be delivered again."""
    unknown: tuple[Pair, ...]
    """Their trace does not exist, or does not name that entity."""


class Dispatch:
    """Lists the traces that await evaluation, and acknowledges them."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def pending(
        self,
        entity: Values = None,
        *,
        start: Time = None,
        limit: int | None = 100,
        allow_stale: bool = False,
    ) -> pl.DataFrame:
        """Pairs of an entity and a quiet trace that are not yet acknowledged, oldest first."""
        query = {"entity": entity, "start": start, "allow_stale": allow_stale}
        return frame(self._server.rows("/v1/dispatch/pending", "pairs", query, limit), _PAIRS)

    def acknowledge(self, pairs: pl.DataFrame | Iterable[Mapping[str, Any]]) -> Receipt:
        """Rows of `pending`, as they came. Doing so again changes nothing."""
        rows = pairs.rows(named=True) if isinstance(pairs, pl.DataFrame) else list(pairs)
        response = self._server.send("POST", "/v1/dispatch/ack", body=json_body({"pairs": rows}))
        return Receipt.model_validate_json(response.content)

    def entities(self, trace_id: str) -> pl.DataFrame:
        """The entities that a trace belongs to, each `waiting`, `pending` or `acknowledged`."""
        answer = self._server.get(f"/v1/dispatch/traces/{segment(trace_id)}")
        return frame(answer["entities"], _ENTITIES)
