"""`service_edges`: a call is a span whose parent is in another service."""

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.datafusion_sql import execute
from trace_platform.derive.engine.derivation import SECTION, Derivation, link_groups
from trace_platform.derive.rollups import add_by, floor_time, roll_up, with_columns
from trace_platform.settings import Settings
from trace_platform.tables.service_edges import SERVICE_EDGES, UNLINKED
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.times import HOUR, MINUTE

# Zipkin gives both ends of a call one id. The server's half (kind 2) is then called by the
# client's (kind 3), and a child belongs to the half in its own service, or else to the server's.
_CALLS = """
    WITH owners AS (
        SELECT trace, span_id, min(service) AS first, max(service) AS last,
               min(CASE WHEN span_kind = 3 THEN service END) AS client,
               min(CASE WHEN span_kind = 2 THEN service END) AS server
        FROM spans GROUP BY trace, span_id
    ), calls AS (
        SELECT row, service AS target, CASE
            WHEN span_kind = 2 AND own.client IS NOT NULL THEN own.client
            WHEN service IN (parent.first, parent.last, parent.client) THEN service
            WHEN parent_span_id <> spans.span_id THEN coalesce(parent.server, parent.first)
        END AS source
        FROM spans
        JOIN owners own ON own.trace = spans.trace AND own.span_id = spans.span_id
        LEFT JOIN owners parent ON parent.trace = spans.trace AND parent.span_id = parent_span_id
    )
    SELECT row, source FROM calls WHERE source <> target
"""


def calls(spans: pa.Table) -> pa.Table:
    """The called spans, each with its `source` and `target` service."""
    # Numbers join and compare several times faster than text. Services are numbered in order.
    services = spans["service_name"].unique().sort()
    ids, groups = spans["span_id"].unique(), link_groups(spans)
    numbered = pa.table(
        {
            "row": pa.arange(0, len(spans)),
            "trace": pc.index_in(groups, groups.unique()),
            "span_id": pc.index_in(spans["span_id"], ids),
            "parent_span_id": pc.index_in(spans["parent_span_id"], ids),
            "service": pc.index_in(spans["service_name"], services),
            "span_kind": spans["span_kind"],
        }
    )
    found = execute(_CALLS, spans=numbered)
    called = spans.select(["start_time", "duration_ns", "status_code", "service_name"])
    called = called.take(found["row"]).rename_columns({"service_name": "target"})
    return with_columns(called, source=services.take(found["source"]))


def unlinked(spans: pa.Table) -> pa.Table:
    """As `calls`, with no `source`: a very large trace's spans whose parent was not sought."""
    lost = spans[:0]
    if SECTION in spans.column_names:
        own, parents = (
            pc.binary_join_element_wise(spans[SECTION], spans[name], "")
            for name in ("span_id", "parent_span_id")
        )
        lost = spans.filter(pc.and_not(parents.is_valid(), pc.is_in(parents, own.unique())))
    lost = lost.select(["start_time", "duration_ns", "status_code", "service_name"])
    lost = lost.rename_columns({"service_name": "target"})
    return with_columns(lost, source=pa.nulls(len(lost), pa.string()))


def roll_up_calls(called: pa.Table, step: int) -> pa.Table:
    keys = with_columns(
        called.select(["source", "target"]), time=floor_time(called["start_time"], step)
    )
    return roll_up(keys, called["duration_ns"], pc.equal(called["status_code"], STATUS_ERROR))


def _compute(spans: pa.Table, _: Settings) -> pa.Table:
    return pa.concat_tables([_grains(calls(spans), ""), _grains(unlinked(spans), UNLINKED)])


def _grains(called: pa.Table, suffix: str) -> pa.Table:
    schema = SERVICE_EDGES.file_schema
    if not len(called):
        return schema.empty_table()
    minutes = roll_up_calls(called, MINUTE)
    hours = with_columns(minutes, time=floor_time(minutes["time"], HOUR))
    grains = {"minute": minutes, "hour": add_by(hours, ["source", "target", "time"])}
    return (
        pa.concat_tables(
            with_columns(rows, grain=pa.repeat(grain + suffix, len(rows)))
            for grain, rows in grains.items()
        )
        .select(schema.names)
        .cast(schema)
    )


EDGES = Derivation(
    table=SERVICE_EDGES,
    columns=(
        *("trace_id", "span_id", "parent_span_id", "service_name"),
        *("span_kind", "start_time", "duration_ns", "status_code"),
    ),
    compute=_compute,
)
