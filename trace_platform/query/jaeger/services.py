"""Services, their operations and their dependencies."""

from dataclasses import replace

import pyarrow as pa

from trace_platform import times
from trace_platform.errors import InvalidInputError, QueryLimitError
from trace_platform.query.engine import Engine
from trace_platform.query.jaeger.parameters import Parameters, moment
from trace_platform.query.search.names import Operations, Services
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.tables.attribute_values import Json


def service_names(engine: Engine) -> list[str]:
    names: list[str | None] = _of_all_time(engine, Services())["service"].to_pylist()
    return [name for name in names if name is not None]


def operations(engine: Engine, service: str | None, kind: str | None = None) -> list[Json]:
    if service is None:
        raise InvalidInputError("The parameter service is required.")
    rows = _of_all_time(engine, Operations(service=service))
    named = zip(rows["operation"].to_pylist(), rows["kind"].to_pylist(), strict=True)
    return [
        {"name": name, "spanKind": its_kind}
        for name, its_kind in named
        if name is not None and kind in (None, its_kind)
    ]


def dependencies(engine: Engine, given: Parameters) -> list[Json]:
    start, end = map(moment, given.window(engine.clock(), times.DAY))
    service = given.text("service")
    return [
        {"parent": edge["source"], "child": edge["target"], "callCount": edge["calls"]}
        for edge in engine.run(ServiceGraph(start=start, end=end)).rows.to_pylist()
        if service in (None, edge["source"], edge["target"])
    ]


def _of_all_time(engine: Engine, query: Services) -> pa.Table:
    """Jaeger's clients give no window, and without these lists they cannot search at all."""
    try:
        return engine.run(replace(query, start=moment(0), end=moment(times.END_OF_TIME))).rows
    except QueryLimitError:
        return engine.run(replace(query, allow_stale=True)).rows
