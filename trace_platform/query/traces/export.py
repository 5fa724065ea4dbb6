"""Whole traces as a stream of OTLP requests, a few traces in memory at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.ingest.formats import otlp_json
from trace_platform.query.engine import Engine
from trace_platform.query.render import json_bytes
from trace_platform.query.search.traces import MAX_LIMIT, Search
from trace_platform.query.traces.many import find_traces
from trace_platform.query.traces.otlp import resource_spans
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.tables.attribute_values import Json

_TRACES_AT_ONCE = 2000
_SPANS_AT_ONCE = 50_000
_REQUEST_BYTES = 4 * 2**20


@dataclass
class ExportReport:
    """Counts what an export has written, and lists the ids that it did not find."""

    traces: int = 0
    spans: int = 0
    missing: list[str] = field(default_factory=list)


def named_ids(ids: Sequence[str]) -> list[Sequence[str]]:
    """In the steps that `requests` takes."""
    wanted = [*dict.fromkeys(map(parse_trace_id, ids))]
    return [wanted[at : at + _TRACES_AT_ONCE] for at in range(0, len(wanted), _TRACES_AT_ONCE)]


def found_ids(engine: Engine, search: Search, most: int | None) -> Iterator[Sequence[str]]:
    """Every match, or the newest `most`, in the steps that `requests` takes."""
    search = search.resolved(engine.clock(), engine.settings)
    while most is None or most > 0:
        page = engine.run(replace(search, limit=min(most or MAX_LIMIT, MAX_LIMIT)))
        step, spans = list[str](), 0
        for row in page.rows.select(["trace_id", "span_count"]).to_pylist():
            step.append(row["trace_id"])
            if (spans := spans + row["span_count"]) >= _SPANS_AT_ONCE:
                yield step
                step, spans = [], 0
        yield step
        if not page.metadata["next_cursor"]:
            return
        search = replace(search, cursor=page.metadata["next_cursor"])
        most = most and most - len(page.rows)


def requests(
    engine: Engine, steps: Iterable[Sequence[str]], report: ExportReport
) -> Iterator[Json]:
    """One OTLP/JSON request for each trace, or several for a large one."""
    for ids in steps:
        traces = find_traces(engine, ids)
        report.missing += sorted({*ids} - {trace.trace_id for trace in traces})
        if traces:
            spans = pa.concat_tables(trace.spans for trace in traces)
            for piece in _pieces(spans.combine_chunks()):
                yield from _by_trace(piece)
            report.traces += len(traces)
            report.spans += len(spans)


def as_line(request: Json) -> bytes:
    return json_bytes(request) + b"\n"


def as_frame(request: Json) -> bytes:
    """Protobuf after its length, as the Collector's file exporter writes."""
    payload = otlp_json.convert(request)
    return len(payload).to_bytes(4) + payload


def _pieces(spans: pa.Table) -> Iterator[pa.Table]:
    """Small enough for any receiver, and for `ingest`'s limit on a record."""
    if len(spans) == 1 or spans.nbytes <= _REQUEST_BYTES:
        yield spans
        return
    ends = pc.run_end_encode(spans["trace_id"].combine_chunks()).run_ends
    cut = ends[len(ends) // 2 - 1].as_py() if len(ends) > 1 else len(spans) // 2
    yield from _pieces(spans.slice(0, cut))
    yield from _pieces(spans.slice(cut))


def _by_trace(spans: pa.Table) -> Iterator[Json]:
    """Converting many traces together and then parting them is far quicker than one by one."""
    requests: dict[str, list[Json]] = {id_: [] for id_ in spans["trace_id"].unique().to_pylist()}
    for resource in resource_spans(spans):
        scopes = defaultdict[str, list[Json]](list)
        for scope in resource["scopeSpans"]:
            for trace_id, its_spans in groupby(scope["spans"], itemgetter("traceId")):
                scopes[trace_id].append(scope | {"spans": [*its_spans]})
        for trace_id, its_scopes in scopes.items():
            requests[trace_id].append(resource | {"scopeSpans": its_scopes})
    return ({"resourceSpans": resources} for resources in requests.values())
