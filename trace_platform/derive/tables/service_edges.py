"""`service_edges`: the calls between services, and from them to databases, queues and the outside.

A call is a span whose parent is in another service. Where the other end sent no span, because it
is down or is not traced, the client, producer or consumer span stands for the call by itself.
"""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import only_keys, with_maps
from trace_platform.derive.engine.derivation import SECTION, Derivation, link_groups
from trace_platform.derive.rollups import add_by, floor_time, roll_up, with_columns
from trace_platform.derive.tables.peers import PEER_KEYS, peers
from trace_platform.settings import Settings
from trace_platform.tables.service_edges import ENDS, ONE_ENDED, SERVICE_EDGES, UNLINKED
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.times import HOUR, MINUTE

SELECTED = "selected"
"""A column that a query may add to the spans. A call is then kept only if a span of it is true."""

_SERVER, _CLIENT, _PRODUCER, _CONSUMER = 2, 3, 4, 5
_SENDS = pl.col("span_kind").is_in([_CLIENT, _PRODUCER]).fill_null(False)
_NONE = 2**31 - 1
"""In place of a service's number."""
_SPAN = ["trace", "span_id", "service"]
_CALL = ["start_time", "duration_ns", "failed", SELECTED, *ENDS]


def calls(spans: pa.Table) -> pa.Table:
    """One row for each call: its ends, its start and duration, and whether it `failed`.

    A row with no `source` is a very large trace's span whose parent was not sought.
    """
    linked = _with_callers(spans)
    found = [_between_services(linked), *_with_peers(linked, spans["attributes"])]
    if SECTION in spans.column_names:
        lost = linked.filter("has_parent", pl.col("parent_span_id").is_null())
        found.append(lost.with_columns(**_own_end("target")))
    rows = pl.concat([each.select(_CALL) for each in map(_with_every_end, found)])
    table = rows.filter(SELECTED).drop(SELECTED).to_arrow()
    return with_columns(
        table.drop_columns(list(ENDS)), **{name: table[name].cast(pa.string()) for name in ENDS}
    )


def _with_callers(spans: pa.Table) -> pl.DataFrame:
    """The spans, each with the service and the id of the span that it is a child of."""
    # Numbers join and compare several times faster than text. Services are numbered in order.
    services = spans["service_name"].unique().sort()
    ids, groups = spans["span_id"], link_groups(spans)
    parents = spans["parent_span_id"]
    if SECTION in spans.column_names:
        ids, parents = (pc.binary_join_element_wise(groups, each, "") for each in (ids, parents))
    # One encoding numbers the ids and the parents. A parent that is no span's id comes after them.
    codes = _numbers(pa.chunked_array([*ids.chunks, *parents.chunks], pa.string()))
    own, wanted = codes[: len(spans)], codes[len(spans) :]
    numbered = pa.table(
        {
            "row": pa.arange(0, len(spans)),
            "trace": _numbers(groups),
            "span_id": own,
            "parent_span_id": pc.if_else(pc.less_equal(wanted, pc.max(own)), wanted, None),
            "service": pc.index_in(spans["service_name"], services),
            "span_kind": spans["span_kind"],
        }
    )
    callers = pl.DataFrame(_callers(numbered))
    selected = spans[SELECTED] if SELECTED in spans.column_names else pa.repeat(True, len(spans))
    others = with_columns(
        spans.select(["service_name", "deployment_environment", "start_time", "duration_ns"]),
        failed=pc.equal(spans["status_code"], STATUS_ERROR).fill_null(False),
        has_parent=parents.is_valid(),
        **{SELECTED: selected},
    )
    return pl.DataFrame(numbered).hstack(callers).hstack(pl.DataFrame(others))


def _numbers(texts: pa.ChunkedArray) -> pa.Array:
    """Equal texts get equal numbers, which count up in the order in which they first appear."""
    return texts.combine_chunks().dictionary_encode().indices


def _callers(spans: pa.Table) -> pa.Table:
    """For each of some numbered spans, `caller_service` and `caller_id`.

    Zipkin gives both ends of a call one id. The server's half is then called by the client's, and
    a child belongs to the half in its own service, or else to the server's.
    """
    trace, span_id, parent_id, service, kind = (
        spans[name].fill_null(-1).to_numpy().astype(np.int64)
        for name in ("trace", "span_id", "parent_span_id", "service", "span_kind")
    )
    # An owner is all the spans of a trace that have one id. The last one stands for no span.
    owners = pa.array(trace << 32 | span_id).dictionary_encode()
    own, count = owners.indices.to_numpy(), len(owners.dictionary)
    parent = pc.index_in(trace << 32 | parent_id, owners.dictionary).fill_null(count).to_numpy()
    first, client, server = np.full((3, count + 1), _NONE)
    last = np.full(count + 1, -1)
    np.minimum.at(first, own, service)
    np.maximum.at(last, own, service)
    for least, wanted in ((client, kind == _CLIENT), (server, kind == _SERVER)):
        np.minimum.at(least, own[wanted], service[wanted])

    is_half = (kind == _SERVER) & (client[own] != _NONE)
    is_local = (service == first[parent]) | (service == last[parent]) | (service == client[parent])
    remote = np.where(server != _NONE, server, first)[parent]
    callers = np.select(
        [is_half, is_local, parent_id != span_id], [client[own], service, remote], _NONE
    )
    return pa.table(
        {
            "caller_service": pa.array(callers, pa.int32(), mask=callers == _NONE),
            "caller_id": pc.if_else(is_half, spans["span_id"], spans["parent_span_id"]),
        }
    )


def _between_services(linked: pl.DataFrame) -> pl.DataFrame:
    """The calls whose two ends both sent a span. The called span gives the time."""
    called = linked.filter(pl.col("caller_service") != pl.col("service"))
    caller = ["trace", "caller_id", "caller_service"]
    callers = (
        linked.join(called, left_on=_SPAN, right_on=caller, how="semi")
        .group_by(_SPAN)
        .agg(
            source=pl.col("service_name").first(),
            source_environment=pl.col("deployment_environment").min(),
            caller_failed=(pl.col("failed") & _SENDS).any(),
            caller_selected=pl.col(SELECTED).any(),
        )
    )
    return called.join(callers, left_on=caller, right_on=_SPAN).with_columns(
        pl.col("failed") | pl.col("caller_failed"),
        pl.col(SELECTED) | pl.col("caller_selected"),
        source_kind=pl.lit("service"),
        **_own_end("target"),
    )


def _with_peers(linked: pl.DataFrame, attributes: pa.ChunkedArray) -> list[pl.DataFrame]:
    """The calls of which only one end sent a span: those that it made, and those that it took."""
    is_consumer = (pl.col("span_kind") == _CONSUMER).fill_null(False)
    is_called = (pl.col("caller_service") != pl.col("service")).fill_null(False)
    answers = linked.filter(is_called | (pl.col("span_kind") == _SERVER))
    lone = linked.filter(_SENDS | (is_consumer & ~is_called))
    lone = pl.concat([_without_children(lone.filter(_SENDS), answers), lone.filter(~_SENDS)])
    if lone.is_empty():
        return []
    lone = lone.hstack(peers(attributes.take(lone["row"].to_numpy())))
    lone = lone.filter(pl.col("peer") != pl.col("service_name"))

    # A library's span often wraps the HTTP client's, and `receive` wraps `process`. Each pair is
    # one call. The inner client span may be the one that was answered.
    sent = lone.filter(_SENDS)
    answered = linked.filter(_SENDS).join(
        answers, left_on=_SPAN, right_on=["trace", "caller_id", "caller_service"], how="semi"
    )
    sent = _without_children(_without_children(sent, sent), answered)
    taken = lone.filter(is_consumer, pl.col("peer_kind") == "queue")
    taken = _without_children(taken, taken)
    return [
        sent.with_columns(target="peer", target_kind="peer_kind", **_own_end("source")),
        taken.with_columns(source="peer", source_kind="peer_kind", **_own_end("target")),
    ]


def _without_children(spans: pl.DataFrame, children: pl.DataFrame) -> pl.DataFrame:
    caller = ["trace", "caller_id", "caller_service"]
    return spans.join(children, left_on=_SPAN, right_on=caller, how="anti")


def _own_end(end: str) -> dict[str, pl.Expr]:
    """The span's own service as the `source` or the `target` of its call."""
    return {
        end: pl.col("service_name"),
        f"{end}_kind": pl.lit("service"),
        f"{end}_environment": pl.col("deployment_environment"),
    }


def _with_every_end(rows: pl.DataFrame) -> pl.DataFrame:
    missing = (name for name in ENDS if name not in rows.columns)
    return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in missing)


def roll_up_calls(called: pa.Table, times: pa.Array) -> pa.Table:
    """Counts, errors and durations of at least one call, by their ends and these `times`."""
    keys = with_columns(called.select(ENDS), time=times)
    return roll_up(keys, called["duration_ns"], called["failed"])


def _compute(spans: pa.Table, _: Settings) -> pa.Table:
    called = calls(spans)
    both = pc.and_(*(pc.equal(called[kind], "service") for kind in ("source_kind", "target_kind")))
    suffixes = pc.if_else(called["source"].is_null(), UNLINKED, pc.if_else(both, "", ONE_ENDED))
    return pa.concat_tables(
        _grains(called.filter(pc.equal(suffixes, suffix)), suffix)
        for suffix in ("", ONE_ENDED, UNLINKED)
    )


def _grains(called: pa.Table, suffix: str) -> pa.Table:
    schema = SERVICE_EDGES.file_schema
    if not len(called):
        return schema.empty_table()
    minutes = roll_up_calls(called, floor_time(called["start_time"], MINUTE))
    hours = with_columns(minutes, time=floor_time(minutes["time"], HOUR))
    grains = {"minute": minutes, "hour": add_by(hours, [*ENDS, "time"])}
    return (
        pa.concat_tables(
            with_columns(rows, grain=pa.repeat(grain + suffix, len(rows)))
            for grain, rows in grains.items()
        )
        .select(schema.names)
        .cast(schema)
    )


def _only_peers(spans: pa.Table, _: Settings) -> pa.Table:
    return with_maps(spans, attributes=only_keys(spans["attributes"], PEER_KEYS))


EDGES = Derivation(
    table=SERVICE_EDGES,
    columns=(
        *("trace_id", "span_id", "parent_span_id", "service_name", "deployment_environment"),
        *("span_kind", "start_time", "duration_ns", "status_code", "attributes"),
    ),
    compute=_compute,
    abridge=_only_peers,
)
