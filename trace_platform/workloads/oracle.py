"""Works out the truth from the spans as they are made, with none of the product's query code."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.times import HOUR, MINUTE
from trace_platform.workloads import truth
from trace_platform.workloads.pool import attribute_letters, microseconds
from trace_platform.workloads.truth import (
    Bucket,
    Dashboard,
    ExpectedSearch,
    Probe,
    SpanFacts,
    Truth,
)
from trace_platform.workloads.workload import Workload

_PROBES = 2000
_BINS = 44_000
"""Enough for every 64-bit duration."""

Mask = NDArray[np.bool_]


class Oracle:
    """Works out the true answers about a workload, by seeing each of its spans as it is made."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._random = workload, random.Random(workload.seed)
        sample = workload.traces(workload.pieces // 2)
        [busiest] = pc.mode((names := _encoded(sample["service_name"])).indices).to_pylist()
        self._service: str = names.dictionary[busiest["mode"]].as_py()
        searches = _searches(sample, self._service)
        self._pages = [_Page(search) for search in searches]
        self._unforeseen = [_Page(search) for search in _unforeseen_searches(searches)]
        self._everything, self._one_service, self._last_hour = _Tally(), _Tally(), _Tally()
        self._probes: list[Probe] = []
        self._spans = self._traces = 0

    def see(self, spans: pa.Table) -> None:
        """Whole traces, each in adjacent rows."""
        owner = _encoded(spans["trace_id"]).indices.to_numpy()
        edges = np.flatnonzero(np.diff(owner, prepend=-1, append=-1))
        starts = microseconds(spans)
        trace_starts = np.minimum.reduceat(starts, edges[:-1])
        self._spans += len(spans)
        self._traces += len(trace_starts)

        step = self._workload.shape.step
        self._everything.add(spans, starts // step * step, np.ones(len(spans), bool))
        self._one_service.add(spans, starts // step * step, _is(spans, self._service))
        recent = starts >= self._workload.end - HOUR
        self._last_hour.add(spans, starts // MINUTE * MINUTE, recent)
        for page in (*self._pages, *self._unforeseen):
            page.add(spans, trace_starts[owner])
        wanted = min(len(trace_starts), -(-_PROBES // self._workload.pieces))
        for trace in self._random.sample(range(len(trace_starts)), wanted):
            rows = spans.slice(edges[trace], edges[trace + 1] - edges[trace])
            trace_id, start = rows["trace_id"][0].as_py(), int(trace_starts[trace])
            self._probes.append(Probe(trace_id, start, truth.digest(span_facts(rows))))

    def truth(self) -> Truth:
        self._random.shuffle(self._probes)
        return Truth(
            start=self._workload.start,
            end=self._workload.end,
            step=self._workload.shape.step,
            spans=self._spans,
            traces=self._traces,
            probes=self._probes,
            everything=Dashboard(None, self._everything.buckets()),
            one_service=Dashboard(self._service, self._one_service.buckets()),
            last_hour=Dashboard(None, self._last_hour.buckets()),
            searches=[page.search() for page in self._pages],
            unforeseen_searches=[page.search() for page in self._unforeseen],
        )


def span_facts(rows: pa.Table) -> Iterator[SpanFacts]:
    """Of rows of `trace_spans`."""
    if not len(rows):
        return
    starts = rows["start_time"].cast(pa.timestamp("us", "UTC")).cast(pa.int64()).to_pylist()
    names = ("span_id", "start_time_nanos", "duration_ns", "span_name", "attributes")
    columns = (rows[name].to_pylist() for name in names)
    for start, span_id, nanos, duration, name, attributes in zip(starts, *columns, strict=True):
        keys = [entry["key"] if isinstance(entry, dict) else entry[0] for entry in attributes]
        yield span_id, start * 1000 + nanos, duration, name, keys


class _Tally:
    def __init__(self) -> None:
        self._bins = defaultdict[int, NDArray[np.int32]](lambda: np.zeros(_BINS, np.int32))
        self._errors = defaultdict[int, int](int)

    def add(self, spans: pa.Table, buckets: NDArray[np.int64], among: Mask) -> None:
        durations = np.maximum(spans["duration_ns"].to_numpy(), 1)
        bins = np.rint(np.log(durations) / np.log(truth.FINE_GROWTH)).astype(np.int64)
        failed = spans["status_code"].to_numpy() == STATUS_ERROR
        for bucket in np.unique(buckets[among]).tolist():
            mine = among & (buckets == bucket)
            np.add.at(self._bins[bucket], bins[mine], np.int32(1))
            self._errors[bucket] += int(failed[mine].sum())

    def buckets(self) -> dict[int, Bucket]:
        found = {}
        for bucket, bins in self._bins.items():
            count = int((below := np.cumsum(bins))[-1])
            ranks = [-(-count * percent // 100) for percent in truth.QUANTILES]
            values = truth.FINE_GROWTH ** np.searchsorted(below, ranks)
            found[bucket] = Bucket(count, self._errors[bucket], tuple(values.tolist()))
        return found


class _Page:
    def __init__(self, search: ExpectedSearch) -> None:
        self._search, self._matches, self._values = search, 0, 0
        self._newest: dict[str, list[tuple[int, str]]] = {"trace_max": [], "span_max": []}

    def add(self, spans: pa.Table, trace_starts: NDArray[np.int64]) -> None:
        nanos = microseconds(spans) * 1000 + spans["start_time_nanos"].to_numpy()
        rows = pa.table({"id": spans["trace_id"], "trace": trace_starts, "span": nanos})
        matching = rows.filter(_matches(spans, self._search)).group_by("id", use_threads=False)
        traces = matching.aggregate([("trace", "max"), ("span", "max")])
        self._matches += len(traces)
        if self._search.kind == "substring":
            attributes = spans["attributes"].combine_chunks()
            values = attributes.items.filter(pc.equal(attributes.keys, self._search.key))
            self._values += len(values.unique())
        for column, newest in self._newest.items():
            top = traces.sort_by([(column, "descending")]).slice(0, truth.PAGE)
            newest += zip(top[column].to_pylist(), top["id"].to_pylist(), strict=True)
            newest[:] = sorted(newest, reverse=True)[: truth.PAGE]

    def search(self) -> ExpectedSearch:
        page, by_span = (tuple(id_ for _, id_ in newest) for newest in self._newest.values())
        return replace(
            self._search,
            matches=self._matches,
            distinct_values=self._values,
            page=page,
            page_by_span=by_span,
        )


def _searches(sample: pa.Table, service: str) -> list[ExpectedSearch]:
    searches = [
        ExpectedSearch("newest", "", ""),
        ExpectedSearch("service", "", service),
        ExpectedSearch("errors", "", ""),
    ]
    attributes = sample["attributes"].combine_chunks()
    pairs = pa.table({"key": attributes.keys, "value": attributes.items})
    # Plain words, which mean the same in every engine's syntax, and which no resource has too.
    words = [pc.match_substring_regex(column, r"^[A-Za-z][\w.-]*$") for column in pairs.columns]
    shared = pc.is_in(attributes.keys, sample["resource_attributes"].combine_chunks().keys)
    usable = pc.and_(pc.and_not(pc.and_(*words), shared), attribute_letters(sample) == b"s")
    pairs = pairs.filter(
        pc.and_not(usable, pc.is_in(attributes.items, pa.array(["true", "false"])))
    )
    uses = pairs.group_by(["key", "value"], use_threads=False).aggregate([([], "count_all")])
    if not len(uses):
        return searches
    variety = uses.group_by("key", use_threads=False).aggregate([([], "count_all")])
    varied = variety.sort_by([("count_all", "descending"), ("key", "ascending")])["key"][0]
    uses = uses.sort_by([(name, "ascending") for name in ("count_all", "key", "value")])
    [rare] = uses.filter(pc.equal(uses["key"], varied)).slice(0, 1).to_pylist()
    [common] = uses.slice(len(uses) - 1).to_pylist()
    return [
        *searches,
        ExpectedSearch("rare", rare["key"], rare["value"]),
        ExpectedSearch("common", common["key"], common["value"]),
    ]


def _unforeseen_searches(searches: Sequence[ExpectedSearch]) -> list[ExpectedSearch]:
    varied_keys = [search.key for search in searches if search.kind == "rare"]
    return [
        *(ExpectedSearch("substring", key, "needle") for key in varied_keys),
        ExpectedSearch("comparison", "http.response.status_code", "590"),
        ExpectedSearch("long_span", "", "3000"),
        ExpectedSearch("absent_service", "", "no-such-service"),
    ]


def _matches(spans: pa.Table, search: ExpectedSearch) -> Mask:
    if search.kind == "newest":
        return np.ones(len(spans), bool)
    if search.kind in ("service", "absent_service"):
        return _is(spans, search.value)
    if search.kind == "errors":
        return np.asarray(spans["status_code"].to_numpy() == STATUS_ERROR)
    if search.kind == "long_span":
        return np.asarray(spans["duration_ns"].to_numpy() > int(search.value) * 10**9)
    attributes = spans["attributes"].combine_chunks()
    named = pc.equal(attributes.keys, search.key)
    if search.kind == "substring":
        found = pc.and_(named, pc.match_substring(attributes.items, search.value))
    elif search.kind == "comparison":
        is_number = pc.and_(named, np.isin(attribute_letters(spans), [b"i", b"d"]))
        numbers = pc.if_else(is_number, attributes.items, None).cast(pa.float64())
        found = pc.greater(numbers, float(search.value))
    else:
        found = pc.and_(named, pc.equal(attributes.items, search.value))
    entries = pc.indices_nonzero(found).to_numpy().astype(np.int64)
    mask = np.zeros(len(spans), bool)
    mask[np.searchsorted(attributes.offsets.to_numpy(), entries, "right") - 1] = True
    return mask


def _is(spans: pa.Table, service: str) -> Mask:
    return np.asarray(pc.equal(spans["service_name"], service).to_numpy())


def _encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()
