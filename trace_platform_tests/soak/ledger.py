"""The record of acknowledgements, and the judge that holds servers to it."""

import threading
from collections import Counter, defaultdict

from trace_platform import times
from trace_platform_tests.query import oracle

WINDOW = {"start": "2025-03-01", "end": "2025-03-20"}


class Ledger:
    def __init__(self):
        self._lock = threading.Lock()
        self.facts = []
        self._by_server = defaultdict(list)
        self.complaints = []
        self.reads = 0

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

    def judge_read(self, fact, response):
        if response.status_code == 200:
            self.reads += 1
            counts = span_counts(response)
            if counts[fact.id] != 1 or max(counts.values()) > 1:
                self.complaints.append(f"{fact.trace}: span {fact.id} among {counts}")
        else:
            self.judge_refusal(response)

    def judge_refusal(self, response):
        """During a fault a server may ask for a retry, but never because a file has gone."""
        if response.status_code not in (429, 503) or b"not in the object store" in response.content:
            self.complaints.append(f"{response.url}: {response.status_code} {response.text}")

    def discrepancies(self, client, *, every_trace):
        """How a server's answers differ from the ledger, once every sender has been answered."""
        traces, found = oracle.traces_of(self.facts), []

        def compare(what, actual, expected):
            keys = [key for key in {*actual, *expected} if actual.get(key) != expected.get(key)]
            found.extend(
                f"{what} {key}: {actual.get(key)}, not {expected.get(key)}" for key in keys
            )

        def keyed(path, name, *keys, **parameters):
            rows = client.get(path, params=WINDOW | parameters).raise_for_status().json()[name]
            renamed = [{"count" if k == "calls" else k: v for k, v in row.items()} for row in rows]
            return {tuple(row.pop(key) for key in keys): row for row in renamed}

        def hour(nanos):
            return times.rfc3339(oracle.bucket(nanos, 0, 3600 * 10**9))

        spans = (((hour(s.start), s.service), s.duration, s.error) for s in self.facts)
        actual = keyed("/v1/stats/spans", "rows", "time", "service", step="1h", group_by="service")
        compare("spans", actual, oracle.figures(spans))
        calls = (
            ((source, s.service), s.duration, s.error) for source, s in oracle.calls(self.facts)
        )
        compare(
            "edge", keyed("/v1/service-graph", "edges", "source", "target"), oracle.figures(calls)
        )

        listed, page = Counter(), {"next_cursor": None}
        while True:
            cursor = {"cursor": page["next_cursor"]} if page["next_cursor"] else {}
            page = (
                client.get("/v1/traces", params=WINDOW | cursor | {"limit": 5000})
                .raise_for_status()
                .json()
            )
            for row in page["traces"]:
                listed[row["trace_id"]] += row["span_count"]
            if not page["next_cursor"]:
                break
        compare("search", listed, {trace: len(facts) for trace, facts in traces.items()})

        for trace, facts in list(traces.items())[:: 1 if every_trace else 25]:
            response = client.get(f"/v1/traces/{trace}")
            actual = span_counts(response) if response.is_success else {}
            compare(f"trace {trace}, span", actual, {fact.id: 1 for fact in facts})
        return found


def span_counts(response):
    resources = response.json()["resourceSpans"]
    spans = (
        span
        for resource in resources
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    )
    return Counter(int(span["spanId"], 16) for span in spans)
