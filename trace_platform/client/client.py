"""Traces, search, statistics and SQL, and the way to everything else."""

import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self, Unpack

import polars as pl
import pyarrow as pa

from trace_platform.client.arguments import (
    Duration,
    Filters,
    SpanFilters,
    Values,
    json_body,
    segment,
)
from trace_platform.client.connection import Connection, Json, warn_incomplete
from trace_platform.client.datasets import Datasets
from trace_platform.client.dispatch import Dispatch
from trace_platform.client.frames import (
    FLAG,
    FLOAT,
    INTEGER,
    PERCENTILES,
    TEXT,
    TIME,
    Series,
    figures,
    frame,
)
from trace_platform.client.gen_ai import GenAi
from trace_platform.client.kept_traces import KeptTraces
from trace_platform.client.metrics import sample_frame
from trace_platform.client.scenarios import Scenarios
from trace_platform.client.scores import Scores
from trace_platform.client.spans import span_frame

Match = Literal["trace", "span"]
Scope = Literal["span", "resource", "scope", "event", "link"]
Sort = Literal["newest", "duration"]
By = Literal["trace_start", "span_time"]

_TRACES = {
    **dict.fromkeys(("trace_id", "root_service", "root_name"), TEXT),
    "start_time": TIME,
    **dict.fromkeys(("duration_ns", "span_count", "error_count"), INTEGER),
    "has_root": FLAG,
    **dict.fromkeys(("services", "entity_ids"), pl.List(TEXT)),
}
_MATCHED_TRACES = {**_TRACES, "matched": INTEGER, "span_sets": TEXT}
_VALUES = {"value": TEXT, "type": TEXT, "count": INTEGER}
_DIFFERENCES = {
    **dict.fromkeys(("scope", "key", "value"), TEXT),
    **dict.fromkeys(("selected", "selected_total", "others", "others_total"), INTEGER),
    "score": FLOAT,
}
_SPAN_NAMES = {"operation", "span_name", "root_name"}


class Client:
    """A connection to a server, which threads may share.

    `url` and `token` default to TRACE_PLATFORM_URL and TRACE_PLATFORM_TOKEN. `timeout` is in
    seconds. A request that meets a busy or absent server is tried `retries` more times.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        retries: int = 3,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        url = url or os.environ.get("TRACE_PLATFORM_URL") or "http://127.0.0.1:4318"
        token = os.environ.get("TRACE_PLATFORM_TOKEN", "") if token is None else token
        self._server = Connection(url, token.strip(), timeout, retries, verify)
        self.genai = GenAi(self._server)
        self.datasets = Datasets(self._server)
        self.scenarios = Scenarios(self._server)
        self.scores = Scores(self._server)
        self.kept = KeptTraces(self._server)
        self.dispatch = Dispatch(self._server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def trace(self, trace_id: str, *, deep: bool = False) -> pl.DataFrame:
        """A trace's spans, earliest first. Attributes, events and links are JSON text."""
        return span_frame(self.trace_otlp(trace_id, deep=deep))

    def trace_otlp(self, trace_id: str, *, deep: bool = False) -> Json:
        """A trace as OTLP/JSON, with every field that was sent."""
        document = self._server.get(f"/v1/traces/{segment(trace_id)}", {"deep": deep})
        if document.get("partial"):
            warn_incomplete(f"Trace {trace_id} passes the server's limit, so spans are missing.")
        if since := document.get("searchedFrom"):
            warn_incomplete(f"Spans before {since} were not looked for; pass deep=True.")
        return document

    def search(
        self,
        q: str | None = None,
        *,
        spans_per_set: int = 3,
        sort: Sort = "newest",
        by: By = "trace_start",
        limit: int | None = 50,
        match: Match = "trace",
        trace_id: Values = None,
        score: Values = None,
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """The newest or longest `limit` traces that match, or with None all of them.

        With TraceQL in `q`, a row also has `matched`, and its `span_sets` as JSON text.
        """
        query = {**filters, "match": match, "trace_id": trace_id, "sort": sort, "by": by}
        query["score"] = score
        query |= {"q": q, "spans_per_set": spans_per_set} if q else {}
        rows = self._server.rows("/v1/traces", "traces", query, limit)
        return frame(rows, _MATCHED_TRACES if q else _TRACES)

    def search_pages(
        self,
        q: str | None = None,
        *,
        page_size: int = 1000,
        sort: Sort = "newest",
        by: By = "trace_start",
        match: Match = "trace",
        score: Values = None,
        **filters: Unpack[Filters],
    ) -> Iterator[pl.DataFrame]:
        """Every trace that matches, in order. Each page is fetched when it is asked for."""
        query = {**filters, "match": match, "q": q, "sort": sort, "by": by, "score": score}
        pages = self._server.pages("/v1/traces", "traces", query, page_size)
        return (frame(rows, _MATCHED_TRACES if q else _TRACES) for rows in pages if rows)

    def metrics(self, q: str, *, step: Duration = None, **filters: Unpack[Filters]) -> pl.DataFrame:
        """A TraceQL metrics query. A row is a sample: its step's end, its labels and its value."""
        return sample_frame(self._server.get("/v1/stats/query", {**filters, "q": q, "step": step}))

    def span_stats(
        self,
        *,
        step: Duration = None,
        group_by: Values = None,
        percentiles: Sequence[float] = PERCENTILES,
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """Count, errors and latency of spans. Without `step`, the window is one bucket."""
        return self._stats("spans", Series(step, group_by, percentiles), filters)

    def trace_stats(
        self,
        *,
        step: Duration = None,
        group_by: Values = None,
        percentiles: Sequence[float] = PERCENTILES,
        match: Match = "trace",
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """As `span_stats`, over whole traces. Groups are by the root span."""
        series = Series(step, group_by, percentiles)
        return self._stats("traces", series, {**filters, "match": match})

    def service_graph(
        self,
        *,
        step: Duration = None,
        percentiles: Sequence[float] = PERCENTILES,
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """A row for each service that calls another, or a database or queue, in each step."""
        query = {**filters, "step": step, "percentile": percentiles}
        edges = self._server.get("/v1/service-graph", query)["edges"]
        columns = {"source": TEXT, "target": TEXT, **figures("calls", percentiles)}
        columns |= dict.fromkeys(("source_kind", "target_kind", "query"), TEXT)
        return frame(edges, {"time": TIME, **columns} if step else columns)

    def attribute_values(
        self,
        key: str,
        *,
        scope: Scope | None = None,
        prefix: str | None = None,
        limit: int = 100,
        **filters: Unpack[SpanFilters],
    ) -> pl.DataFrame:
        """An attribute's commonest values, as text, each with its type and its count of spans."""
        query = {**filters, "key": key, "scope": scope, "prefix": prefix or None, "limit": limit}
        answer = self._server.get("/v1/attribute-values", query)
        if answer["sampled"]:
            warn_incomplete("Of the spans that are not yet indexed, only the newest were counted.")
        return frame(answer["values"], _VALUES)

    def differences(
        self, select: str = "@status = error", *, limit: int = 50, **filters: Unpack[SpanFilters]
    ) -> pl.DataFrame:
        """The attribute values that are commoner in the spans that pass `select` than in the rest.

        `selected` and `others` count the spans that have the value, out of `selected_total` and
        `others_total`.
        """
        query = {**filters, "select": select, "limit": limit}
        answer = self._server.get("/v1/stats/differences", query)
        totals = {"selected_total": answer["selected"], "others_total": answer["others"]}
        return frame([row | totals for row in answer["differences"]], _DIFFERENCES)

    def sql(
        self,
        query: str,
        parameters: Mapping[str, object] | Sequence[object] = (),
        *,
        max_rows: int | None = None,
    ) -> pl.DataFrame:
        """One read-only statement. `parameters` fill `$name`, or `$1` and onward."""
        response = self._server.send(
            "POST",
            "/v1/sql",
            body=json_body({"query": query, "parameters": parameters, "max_rows": max_rows}),
            headers={"Accept": "application/vnd.apache.arrow.stream"},
        )
        rows = pl.DataFrame(pa.ipc.open_stream(response.content).read_all())
        if response.headers["Sql-Truncated"] == "true":
            warn_incomplete(f"The answer was cut short at {len(rows):,} rows.")
        return rows

    def _stats(self, of: str, series: Series, filters: Mapping[str, object]) -> pl.DataFrame:
        rows = self._server.get(f"/v1/stats/{of}", {**filters, **series.query})["rows"]
        by_name = not _SPAN_NAMES.isdisjoint(series.groups)
        return frame(rows, series.columns("count", overflow=by_name))
