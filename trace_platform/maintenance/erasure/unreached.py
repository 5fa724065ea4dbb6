"""Telling the user where copies of what was erased may remain."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.datasets import registry
from trace_platform.derive.engine.seals import sealed_days, thinned_days
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.lake import Lake
from trace_platform.maintenance.erasure.traces import scenarios_of
from trace_platform.maintenance.safety import log_retention
from trace_platform.storage.scan.expressions import Compare, any_of
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS
from trace_platform.tables.scores import SCORES
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS
from trace_platform.tables.trace_spans import TRACE_SPANS

_MOST_NAMES = 10


def after_delete(
    lake: Lake, ids: Sequence[str], values: Sequence[str], days: Collection[int]
) -> list[str]:
    """`values` are those of the attributes by which the traces were chosen."""
    places = _scenarios_that_mention(lake, ids, values) if values else []
    if values and thinned_days(lake.catalog.snapshot(TRACE_SPANS)):
        places.append(
            "Traces whose spans retention has dropped, unless their LLM calls have the attribute. "
            "Their scores and scenarios can be erased by the trace's id."
        )
    return [*places, *_sealed_rollups(lake, None if values else days), *_always(lake)]


def after_scrub(lake: Lake) -> list[str]:
    places = [
        "The same value under another key, or within a span's name, a message or an error.",
        "Spans that are sent with the attribute from now on. Remove it at the sender.",
    ]
    tables = (EVAL_SCENARIOS, SCORES, DISPATCH_ACKS)
    if filled := [table.name for table in tables if lake.catalog.snapshot(table).file_count]:
        places.append(f"Any copy of the value in {_listed(filled)}.")
    return [*places, *_sealed_rollups(lake, None), *_always(lake)]


def _scenarios_that_mention(lake: Lake, ids: Sequence[str], values: Sequence[str]) -> list[str]:
    linked = scenarios_of(ids)

    def is_unlinked(scenarios: pa.Table) -> pa.Array:
        assert linked.test
        return pc.invert(linked.test(scenarios))

    as_json = {orjson.dumps(value).decode()[1:-1] for value in values if value}
    mention = any_of(Compare("scenario", "contains", text) for text in as_json)
    choice = replace(linked, filters=[mention], test=is_unlinked)
    count, collections = 0, set[str]()
    snapshot = lake.catalog.snapshot(EVAL_SCENARIOS)
    for _, scenarios in choice.found_in(lake.scanner, snapshot, ["collection"]):
        count += len(scenarios)
        collections.update(scenarios["collection"].to_pylist())
    if not count:
        return []
    return [
        f"Scenarios that contain the value but name none of these traces: {count:,}, in "
        f"{_listed(collections)}. See `scenarios delete`."
    ]


def _sealed_rollups(lake: Lake, days: Collection[int] | None) -> list[str]:
    """With `days`, only if one of those is sealed."""
    tables = [
        name
        for name, derivation in DERIVATIONS.items()
        if derivation.additive and (sealed := sealed_days(lake.catalog.snapshot(name)))
        if days is None or not sealed.isdisjoint(days)
    ]
    if not tables:
        return []
    return [f"Counts by service, operation and peer on thinned dates, in {_listed(tables)}."]


def _always(lake: Lake) -> list[str]:
    kept_for = times.format_duration(log_retention(lake.settings))
    places = [
        f"The Delta log's least and greatest ids and names of each old file, for {kept_for}.",
        "Backups, exports, and old versions in a versioned bucket. See `erasures export`.",
    ]
    if names := [table.dataset.name for table in registry.datasets(lake.catalog)]:
        places.insert(0, f"Datasets, which are not searched: {_listed(names)}.")
    return places


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(sorted(names)[:_MOST_NAMES]) + more
