"""Saving, correcting and deleting scores. A score may come before its trace does."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.evaluation.replacing import replace_rows
from trace_platform.evaluation.scores.records import Score
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.scores import SCORES

_VALUE_COLUMNS = {float: "number", bool: "boolean", str: "label"}


@dataclass(frozen=True)
class SavedScores:
    """The answer to a save."""

    saved: int
    replaced: int
    """Of those saved, how many took the place of a stored score."""
    ids: list[str]
    """One for each score that was sent, in order. Of several with one id, the last is kept."""


def save(catalog: Catalog, scanner: Scanner, scores: Sequence[Score]) -> SavedScores:
    """All of them or none, in one commit."""
    ids, now = [score.identity for score in scores], catalog.clock()
    if not (latest := dict(zip(ids, scores, strict=True))):
        return SavedScores(0, 0, [])
    rows = [
        dict(score) | {"id": key, "scored_at": now, _VALUE_COLUMNS[type(score.value)]: score.value}
        for key, score in latest.items()
    ]
    new = pa.Table.from_pylist(rows, SCORES.file_schema)
    replaced = replace_rows(catalog, scanner, SCORES, [OneOf("id", ids)], new)
    return SavedScores(len(latest), replaced, ids)


def delete(catalog: Catalog, scanner: Scanner, ids: Sequence[str]) -> int:
    """Gives how many there were. An unknown id is no error, so deleting again is safe."""
    if not ids:
        raise InvalidInputError("Give the id of each score to delete.")
    return replace_rows(catalog, scanner, SCORES, [OneOf("id", ids)])
