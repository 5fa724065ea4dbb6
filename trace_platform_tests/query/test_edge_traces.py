"""Each edge of the service graph has a `query`, which must find its traces and no other edge's."""

import json
from datetime import UTC, datetime

import pytest

from trace_platform.ingest.files import read_traces
from trace_platform.ingest.importer import import_records
from trace_platform.maintenance.runner import run_tasks
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform_tests.query.test_graph import CONSUMER, KAFKA, PRODUCER, WINDOW, answer, call
from trace_platform_tests.spans import ingest, trace_id

PEERS = {
    "redis": [{"db.system": "redis"}],
    "redis/0": [{"db.system": "redis", "db.namespace": "0"}, {"db.type": "redis", "db.name": 0}],
    "sqlite//var/a b.db": [{"db.system": "sqlite", "db.name": "/var/a b.db"}],
    'mysql/"x" \\ é\x01': [{"db.system": "mysql", "db.name": '"x" \\ é\x01'}],
    "orders": [{"db.name": "orders"}],
    "mysql/orders": [{"db.system": "mysql", "db.name": "orders"}],
    "kafka": [{"messaging.system": "kafka"}, KAFKA | {"messaging.destination.temporary": True}],
    "kafka/paid": [KAFKA],
    "example.com": [{"server.address": "Example.com:443"}, {"url.full": "https://example.com/a"}],
    "api.example.com": [{"http.url": "https://me:secret@api.example.com:8443/tax?at=example.com"}],
    "example.com.au": [{"server.address": "example.com.au"}],
    "tax": [{"net.peer.name": "tax"}, {"url.full": "http://tax.shop.svc.cluster.local/a"}],
    "tax.example": [{"server.address": "tax.example"}],
    "adservice": [{"rpc.service": "shop.AdService", "server.address": "10.0.0.1"}],
    "a+b (c)": [{"peer.service": "a+b (c)"}],
    "10.1.1.11": [{"server.address": "10.1.1.11"}],
    "10.11.1.1": [{"net.peer.ip": "10.11.1.1"}],
    "::1": [{"net.sock.peer.addr": "::1"}],
    "CartService": [{"server.address": "cart-service:8080"}],
}


def found(platform, query, window=WINDOW):
    search = TraceQLSearch(q=query, limit=10_000, with_entities=False, **window)
    return set(platform.engine.run(search).rows["trace_id"].to_pylist())


def test_each_edges_query_finds_just_its_traces(platform):
    calls = {(name, n): each for name, some in PEERS.items() for n, each in enumerate(some)}
    spans = [call(key, attributes) for key, attributes in calls.items()]
    spans += [call("answered", {}), answer("answered", "CartService")]
    spans += [call("sent", KAFKA, kind=PRODUCER), call("read", KAFKA, kind=CONSUMER, service="m")]
    ingest(platform.lake, spans)
    expected = {name: {trace_id(key) for key in calls if key[0] == name} for name in PEERS}
    expected["CartService"].add(trace_id("answered"))
    expected["kafka/paid"].add(trace_id("sent"))
    expected["m"] = {trace_id("read")}

    edges = platform.engine.run(ServiceGraph(**WINDOW)).rows.to_pylist()
    assert {edge["target"]: found(platform, edge["query"]) for edge in edges} == expected


def test_the_sample_of_dependencies(corpus, platform):
    sample = corpus.parent / "cases/dependencies.json"
    import_records(platform.lake.appender, read_traces([str(sample)]), pytest.fail)
    window = {"start": datetime(2026, 1, 1, tzinfo=UTC), "end": datetime(2026, 1, 2, tzinfo=UTC)}
    edges = platform.engine.run(ServiceGraph(**window)).rows.to_pylist()
    assert {
        (e["source"], e["target"]): (
            e["calls"],
            e["errors"],
            len(found(platform, e["query"], window)),
        )
        for e in edges
    } == {
        ("checkout", "inventory"): (3, 2, 3),
        ("checkout", "postgresql/orders"): (1, 0, 1),
        ("checkout", "kafka/paid"): (1, 0, 1),
        ("kafka/paid", "mailer"): (1, 0, 1),
    }


def test_the_demos_failed_calls_are_on_the_edges_to_its_cart(corpus, platform):
    recording = corpus / "otlp/stef-otel-demo/astronomy-oteltraces.zst"
    import_records(platform.lake.appender, read_traces([str(recording)]), pytest.fail)
    list(run_tasks(platform.lake, "derive", "service_edges"))
    case = json.loads((corpus.parent / "traceql/demo-answers.jsonl").read_text().splitlines()[0])
    window = {end: datetime.fromtimestamp(case[end], UTC) for end in ("start", "end")}
    edges = platform.engine.run(ServiceGraph(**window)).rows.to_pylist()
    assert sum(edge["errors"] for edge in edges if edge["target"] == "cartservice") == 1252
