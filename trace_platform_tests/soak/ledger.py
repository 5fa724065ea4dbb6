"""The record of acknowledgements, and the judge that holds servers to it."""

import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from trace_platform import times
from trace_platform_tests.query import oracle
from trace_platform_tests.spans import HOUR

WINDOW = {"start": "2025-03-01", "end": "2025-03-20"}


class ThinnedAnswerError(Exception):
    """An answer says that it is not whole. That is right only until its server has caught up."""


class Ledger:
    def __init__(self):
        self._lock = threading.Lock()
        self.facts = []
        """The spans within `WINDOW` that must be stored."""
        self._by_server = defaultdict(list)
        self.complaints = []
        self.work = Counter()
        """What has been acknowledged or read, by kind."""

    def count(self, kind, number=1):
        with self._lock:
            self.work[kind] += number

    def acknowledge(self, server, facts):
        with self._lock:
            self.facts += facts
            self._by_server[server] += facts

    def any_of(self, server, random):
        """A span that this server acknowledged, and so must show at once."""
        with self._lock:
            facts = self._by_server[server]
            return (
                random.choice(facts[-200:] if random.random() < 0.5 else facts) if facts else None
            )

    def judge_lookup(self, fact, response):
        if self.is_answer(response):
            self.count("lookups")
            counts = span_counts(response)
            if counts[fact.id] != 1 or max(counts.values()) > 1:
                self.complaints.append(f"{fact.trace}: span {fact.id} among {counts}")

    def is_answer(self, response):
        """During a fault a server may ask for a retry, but never because a file has gone."""
        is_retry = response.status_code in (429, 503)
        if not (response.is_success or is_retry) or b"not in the object store" in response.content:
            self.complaints.append(f"{response.url}: {response.status_code} {response.text}")
        return response.is_success

    def discrepancies(self, client):
        """How a server's answers differ from the ledger, once every sender has been answered."""
        traces = oracle.traces_of(self.facts)
        yield from history_discrepancies(client, self.facts, WINDOW)
        listed = Counter()
        for row in every_row(client, "/v1/traces", "traces", WINDOW):
            listed[row["trace_id"]] += row["span_count"]
        yield from compare("search", listed, {trace: len(facts) for trace, facts in traces.items()})

        # These two are answered from the attribute index, for the files that it covers.
        gold = {"where": "tier = gold"}
        found = (
            row["trace_id"] for row in every_row(client, "/v1/traces", "traces", WINDOW | gold)
        )
        golden = [fact for fact in self.facts if ("tier", "gold") in fact.attributes]
        yield from compare("by attribute", Counter(found), {fact.trace: 1 for fact in golden})
        counted = _keyed(client, "/v1/stats/spans", "rows", ["service"], gold | _BY_SERVICE)
        expected = oracle.figures(((s.service,), s.duration, s.error) for s in golden)
        yield from compare("spans by attribute", counted, expected)


_BY_SERVICE = WINDOW | {"group_by": "service"}


def history_discrepancies(client, facts, window):
    """Of the statistics and the graph, which outlive their spans."""
    hourly = _BY_SERVICE | window | {"step": "1h"}
    actual = _keyed(client, "/v1/stats/spans", "rows", ["time", "service"], hourly)
    spans = (
        ((times.rfc3339(oracle.bucket(s.start, 0, HOUR)), s.service), s.duration, s.error)
        for s in facts
    )
    yield from compare("spans", actual, oracle.figures(spans))
    actual = _keyed(client, "/v1/service-graph", "edges", ["source", "target"], window)
    calls = (((source, s.service), s.duration, s.error) for source, s in oracle.calls(facts))
    yield from compare("edge", actual, oracle.figures(calls))


def lookup_discrepancies(client, traces):
    """`traces` has the spans of each trace by its id. One with none must not be found."""

    def look_up(trace):
        response = client.get(f"/v1/traces/{trace}")
        actual = {} if response.status_code == 404 else span_counts(response.raise_for_status())
        return list(compare(f"trace {trace}, span", actual, {s.id: 1 for s in traces[trace]}))

    with ThreadPoolExecutor(4) as pool:
        return [each for found in pool.map(look_up, traces) for each in found]


def compare(what, actual, expected):
    for key in {*actual, *expected}:
        if actual.get(key) != expected.get(key):
            yield f"{what} {key}: {actual.get(key)}, not {expected.get(key)}"


def every_row(client, path, name, parameters):
    cursor = {}
    while True:
        page = client.get(path, params=parameters | cursor | {"limit": 1000})
        page = page.raise_for_status().json()
        yield from page[name]
        if not page["next_cursor"]:
            return
        cursor = {"cursor": page["next_cursor"]}


def span_counts(response):
    resources = response.json()["resourceSpans"]
    spans = (
        span
        for resource in resources
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    )
    return Counter(int(span["spanId"], 16) for span in spans)


def _keyed(client, path, name, keys, parameters):
    """An answer's rows in the form of `oracle.figures`."""
    answer = client.get(path, params=parameters).raise_for_status().json()
    if "thinned" in answer:
        raise ThinnedAnswerError(f"{path} lacks the spans of {answer['thinned']}")
    return {
        tuple(row[key] for key in keys): {
            "count": row.get("count", row.get("calls")),
            **{
                figure: row[figure]
                for figure in ("errors", "mean_ns", "p50_ns", "p95_ns", "p99_ns")
            },
        }
        for row in answer[name]
    }
