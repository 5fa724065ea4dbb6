"""`client.scenarios`: collections of evaluation scenarios."""

from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel

from trace_platform.client.arguments import Time, name_segment
from trace_platform.client.connection import Connection
from trace_platform.client.frames import INTEGER, TEXT, TIME, frame
from trace_platform.client.records import Records, records_body

_SCENARIOS = {"scenario_id": TEXT, "scenario": TEXT, "created_at": TIME}
_COLLECTIONS = {
    "collection": TEXT,
    "scenarios": INTEGER,
    "first_created_at": TIME,
    "last_created_at": TIME,
}


class Saved(BaseModel, frozen=True):
    """The answer to a save of scenarios."""

    saved: int
    replaced: int
    """Of those saved, how many took the place of a stored scenario."""
    repeated: int
    """Records that were left out because a later one has their id."""


class Scenarios:
    """Saves, loads and deletes collections of evaluation scenarios."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def save(self, collection: str, scenarios: Records, *, id_field: str | None = None) -> Saved:
        """A record is `{"scenario_id", "scenario", "created_at"}`, or is itself the scenario."""
        if isinstance(scenarios, pl.DataFrame):
            scenarios = scenarios.rows(named=True)
        body = records_body(scenarios)
        response = self._server.send("PUT", _path(collection), {"id_field": id_field}, body=body)
        return Saved.model_validate_json(response.content)

    def load(self, collection: str, *, start: Time = None, end: Time = None) -> pl.DataFrame:
        """`scenario` is JSON text, since each may have a shape of its own."""
        rows = self._server.rows(_path(collection), "scenarios", {"start": start, "end": end}, None)
        return frame(rows, _SCENARIOS)

    def list(self) -> pl.DataFrame:
        return frame(self._server.get("/v1/eval-scenarios")["collections"], _COLLECTIONS)

    def delete(self, collection: str, scenario_ids: str | Sequence[str] | None = None) -> int:
        """The scenarios named, or with None the whole collection. Gives how many there were."""
        response = self._server.send("DELETE", _path(collection), {"scenario_id": scenario_ids})
        return int(response.json()["deleted"])


def _path(collection: str) -> str:
    return f"/v1/eval-scenarios/{name_segment(collection)}"
