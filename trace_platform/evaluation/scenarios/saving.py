"""Saving scenarios. The commit that adds one takes out its older copy, whatever date that has."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.evaluation.replacing import replace_rows
from trace_platform.evaluation.scenarios.records import Scenario
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS, require_collection_name

MAX_DATES = 1000
"""In one save. Each is a file."""


@dataclass(frozen=True)
class Saved:
    """The answer to a save: how many scenarios were stored, replaced and left out."""

    collection: str
    saved: int
    replaced: int
    """Of those saved, how many took the place of a stored scenario."""
    repeated: int
    """Records that were left out because a later one in the same save has their id."""


def save(
    catalog: Catalog, scanner: Scanner, collection: str, scenarios: Sequence[Scenario]
) -> Saved:
    """All of them or none. The collection's other scenarios stay."""
    require_collection_name(collection)
    latest, now = {each.scenario_id: each for each in scenarios}, catalog.clock()
    if not latest:
        raise InvalidInputError("There are no scenarios to save.")
    moments = [each.created_at or now for each in latest.values()]
    if len({moment.date() for moment in moments}) > MAX_DATES:
        raise InvalidInputError(f"One save may span {MAX_DATES:,} dates at most. Save it in parts.")
    rows = pa.table(
        {
            "collection": pa.repeat(collection, len(latest)),
            "created_at": moments,
            "position": pa.arange(0, len(latest)),
            "scenario_id": [*latest],
            "scenario": [each.document for each in latest.values()],
            "trace_id": pa.array([each.trace_id for each in latest.values()], pa.string()),
        }
    )
    old = [OneOf("collection", [collection]), OneOf("scenario_id", latest)]
    replaced = replace_rows(catalog, scanner, EVAL_SCENARIOS, old, rows)
    return Saved(collection, len(latest), replaced, len(scenarios) - len(latest))


def delete(
    catalog: Catalog, scanner: Scanner, collection: str, scenario_ids: Sequence[str] = ()
) -> int:
    """Some scenarios, or the whole collection. Gives how many there were."""
    require_collection_name(collection)
    some = [OneOf("scenario_id", scenario_ids)] if scenario_ids else []
    old = [OneOf("collection", [collection]), *some]
    if not (deleted := replace_rows(catalog, scanner, EVAL_SCENARIOS, old)):
        what = "such scenario in" if some else "collection"
        raise NotFoundError(f"There is no {what} {collection!r}.")
    return deleted
