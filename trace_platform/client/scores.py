"""`client.scores`: judgements of traces, spans and conversations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import polars as pl
from pydantic import BaseModel

from trace_platform.client.arguments import Duration, Values, Window, json_body
from trace_platform.client.connection import Connection, Json
from trace_platform.client.frames import FLAG, FLOAT, INTEGER, TEXT, TIME, Series, frame

_SCORES = {
    **dict.fromkeys(("id", "name"), TEXT),
    "number": FLOAT,
    "boolean": FLAG,
    **dict.fromkeys(("label", "trace_id", "span_id", "conversation_id", "comment"), TEXT),
    "scored_at": TIME,
}
_FIGURES = {"count": INTEGER, **dict.fromkeys(("mean", "min", "max"), FLOAT)}
_VALUE_COLUMNS = {bool: "boolean", str: "label"}


class SavedScores(BaseModel, frozen=True):
    """The answer to a save."""

    saved: int
    replaced: int
    """Of those saved, how many took the place of a stored score."""
    ids: tuple[str, ...]
    """One for each score that was sent, in order."""


class Scores:
    """Saves, lists, deletes and sums up scores."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def save(self, scores: pl.DataFrame | Iterable[Mapping[str, Any]]) -> SavedScores:
        """Each has a `name`, a `value`, and a `trace_id` or a `conversation_id`.

        It may have a `span_id`, a `comment`, and an `id` by which it replaces a stored score.
        """
        rows = scores.rows(named=True) if isinstance(scores, pl.DataFrame) else list(scores)
        response = self._server.send("POST", "/v1/scores", body=json_body({"scores": rows}))
        return SavedScores.model_validate_json(response.content)

    def list(
        self,
        name: Values = None,
        *,
        trace_id: Values = None,
        conversation: Values = None,
        limit: int | None = 1000,
    ) -> pl.DataFrame:
        """The last sent first. A value is in the column `number`, `boolean` or `label`."""
        query = {"name": name, "trace_id": trace_id, "conversation": conversation}
        return frame(
            [*map(_typed, self._server.rows("/v1/scores", "scores", query, limit))], _SCORES
        )

    def delete(self, ids: str | Sequence[str]) -> int:
        """Gives how many there were."""
        return int(self._server.send("DELETE", "/v1/scores", {"id": ids}).json()["deleted"])

    def stats(
        self,
        name: Values = None,
        *,
        step: Duration = None,
        group_by: Values = None,
        **window: Unpack[Window],
    ) -> pl.DataFrame:
        """Count and mean of each name's scores, by when their traces started."""
        groups = Series(step, group_by, ()).groups
        query = {**window, "name": name, "step": step, "group_by": groups or None}
        rows = self._server.get("/v1/stats/scores", query)["rows"]
        return frame(rows, {"time": TIME, **dict.fromkeys(("name", *groups), TEXT), **_FIGURES})


def _typed(score: Json) -> Json:
    return score | {_VALUE_COLUMNS.get(type(score["value"]), "number"): score["value"]}
