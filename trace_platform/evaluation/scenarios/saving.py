"""Saving scenarios. The commit that adds one takes out its older copy, whatever date that has."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError, NotFoundError, UnavailableError
from trace_platform.evaluation.scenarios.records import Scenario
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.parquet.writer import StagedFile
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Expression, OneOf, all_of
from trace_platform.storage.scan.plan import prune_files
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS, require_collection_name

MAX_DATES = 1000
"""In one save. Each is a file."""
_PATIENCE_SECONDS = 60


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
        }
    )
    added = writer.write(catalog.store, EVAL_SCENARIOS, rows)
    replaced = _replace(
        catalog, scanner, [OneOf("collection", [collection]), OneOf("scenario_id", latest)], added
    )
    return Saved(collection, len(latest), replaced, len(scenarios) - len(latest))


def delete(
    catalog: Catalog, scanner: Scanner, collection: str, scenario_ids: Sequence[str] = ()
) -> int:
    """Some scenarios, or the whole collection. Gives how many there were."""
    require_collection_name(collection)
    some = [OneOf("scenario_id", scenario_ids)] if scenario_ids else []
    if not (deleted := _replace(catalog, scanner, [OneOf("collection", [collection]), *some], ())):
        what = "such scenario in" if some else "collection"
        raise NotFoundError(f"There is no {what} {collection!r}.")
    return deleted


def _replace(
    catalog: Catalog, scanner: Scanner, old: Sequence[Expression], added: Sequence[StagedFile]
) -> int:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (began := time.monotonic()) < deadline:
        try:
            return catalog.retrying(lambda: _attempt(catalog, scanner, old, added))
        except CommitConflictError:
            # Savers that lose together would otherwise try again together.
            time.sleep(random.uniform(0, time.monotonic() - began))
    raise UnavailableError("Too many others are saving to this collection.")


def _attempt(
    catalog: Catalog, scanner: Scanner, old: Sequence[Expression], added: Sequence[StagedFile]
) -> int:
    handle = catalog.handle(EVAL_SCENARIOS)
    planned, staged, removed, count = handle.snapshot, [*added], [], 0
    for part in scanner.plan(planned, *old).parts:
        rows = scanner.read(scanner.plan(planned, among=[part.file]))
        if len(kept := rows.filter(pc.invert(matches(rows, all_of(old))))) < len(rows):
            staged += writer.write(catalog.store, EVAL_SCENARIOS, kept)
            removed.append(part.file)
            count += len(rows) - len(kept)

    def require(base: Snapshot) -> None:
        if not all(map(planned.holds, prune_files(base, old))):
            raise CommitConflictError("Another save may hold some of these scenarios.")

    if staged or removed:
        operation = "MERGE" if added else "DELETE"
        handle.commit(
            CommitRequest(operation=operation, add=staged, remove=removed, require=require)
        )
    return count
