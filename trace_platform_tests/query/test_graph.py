import pytest

from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.runner import run_tasks
from trace_platform.query.selection import Selection
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform_tests.spans import MINUTE, NOON, ingest, moment, span, trace_id

SERVER, CLIENT, PRODUCER, CONSUMER = 2, 3, 4, 5
WINDOW = {"start": moment(NOON), "end": moment(NOON + 60 * MINUTE)}
A, B, C, D = 1, 2, 3, 4
KAFKA = {"messaging.system": "kafka", "messaging.destination.name": "paid"}


def edges(platform, **options):
    rows = platform.engine.run(ServiceGraph(**WINDOW, **options)).rows.to_pylist()
    return {(r["source"], r["target"], r["target_kind"]): (r["calls"], r["errors"]) for r in rows}


def assert_edges(platform, expected, **options):
    """From the spans, and again from the derived table."""
    assert edges(platform, **options) == expected
    list(run_tasks(platform.lake, "derive", "service_edges"))
    assert edges(platform, **options) == expected


def call(trace, attributes, **options):
    return span(trace_id(trace), id=A, **{"kind": CLIENT, **options}, attributes=attributes)


def answer(trace, service, **options):
    return span(trace_id(trace), id=B, parent=A, kind=SERVER, service=service, **options)


@pytest.fixture
def platform(connect):
    return connect(result_cache_size=0)


def test_refused_calls_count_on_the_edge_of_the_answered_ones(platform):
    to_cart = {"server.address": "cart-service.shop.svc.cluster.local:8080"}
    ingest(platform.lake, [call(1, to_cart), answer(1, "CartService")])
    ingest(platform.lake, [call(2, to_cart, error=True), call(3, to_cart, error=True)])
    assert_edges(platform, {("shop", "CartService", "service"): (3, 2)})


def test_a_child_that_arrives_later_leaves_one_call(platform):
    ingest(platform.lake, [call(1, {"server.address": "10.0.0.7"})])
    assert_edges(platform, {("shop", "10.0.0.7", "external"): (1, 0)})
    ingest(platform.lake, [answer(1, "stock")])
    assert_edges(platform, {("shop", "stock", "service"): (1, 0)})


def test_a_call_has_failed_if_either_side_says_so(platform):
    ingest(platform.lake, [call(1, {}, error=True), answer(1, "stock")])
    ingest(platform.lake, [call(2, {}), answer(2, "stock", error=True)])
    ingest(platform.lake, [call(3, {}, kind=SERVER, error=True), answer(3, "stock")])
    assert_edges(platform, {("shop", "stock", "service"): (3, 2)})


def test_peers_are_named_by_current_and_older_conventions(platform):
    named = [
        ({"db.system.name": "postgresql", "db.namespace": "a"}, "postgresql/a", "database"),
        ({"db.system": "mysql", "db.name": "b", "net.peer.name": "db"}, "mysql/b", "database"),
        ({"db.system": "redis"}, "redis", "database"),
        ({"messaging.system": "sqs", "messaging.destination": "jobs"}, "sqs/jobs", "queue"),
        (KAFKA | {"messaging.destination.temporary": True}, "kafka", "queue"),
        ({"peer.service": "Stock", "server.address": "x.example"}, "Stock", "service"),
        ({"net.peer.name": "tax"}, "tax", "service"),
        ({"rpc.service": "shop.AdService", "server.address": "10.0.0.1"}, "adservice", "service"),
        ({"server.address": "API.example.com"}, "api.example.com", "external"),
        ({"http.url": "https://me:secret@pay.example:8443/a?b=c"}, "pay.example", "external"),
        ({"net.sock.peer.addr": "::1"}, "::1", "external"),
    ]
    nameless = [call("none", {}), call("empty", {"peer.service": ""})]
    ingest(platform.lake, [*(call(n, each[0]) for n, each in enumerate(named, 1)), *nameless])
    assert_edges(platform, {("shop", name, kind): (1, 0) for _, name, kind in named})


def test_a_consumer_that_only_links_is_called_by_its_queue(platform):
    receive = span(trace_id(2), id=C, kind=CONSUMER, service="mailer", attributes=KAFKA)
    process = span(trace_id(2), parent=C, kind=CONSUMER, service="mailer", attributes=KAFKA)
    ingest(platform.lake, [call(1, KAFKA, kind=PRODUCER), receive, process])
    expected = {
        ("shop", "kafka/paid", "queue"): (1, 0),
        ("kafka/paid", "mailer", "service"): (1, 0),
    }
    assert_edges(platform, expected)


def test_a_client_span_around_another_is_not_a_second_call(platform):
    peer = {"server.address": "api.example.com"}

    def wrapper(trace):
        return span(trace_id(trace), id=D, kind=CLIENT, attributes=peer)

    ingest(platform.lake, [wrapper(1), call(1, peer, parent=D)])
    ingest(platform.lake, [wrapper(2), call(2, peer, parent=D), answer(2, "stock")])
    expected = {("shop", "api.example.com", "external"): (1, 0)}
    assert_edges(platform, expected | {("shop", "stock", "service"): (1, 0)})


def test_filters_hold_on_either_span_of_a_call_and_a_step_divides_it(platform):
    staging = {"deployment.environment.name": "staging"}
    later = NOON + 5 * MINUTE
    ingest(platform.lake, [call(1, {"tier": "gold"}), answer(1, "stock", resource=staging)])
    ingest(platform.lake, [call(2, {}, start=later), answer(2, "stock", start=later)])
    ingest(platform.lake, [call(3, {"db.system": "redis"}, resource=staging)])
    stock, redis = ("shop", "stock", "service"), ("shop", "redis", "database")

    for selection, expected in [
        (Selection(environment=("staging",)), {stock: (1, 0), redis: (1, 0)}),
        (Selection(where=("tier = gold",)), {stock: (1, 0)}),
        (Selection(service=("redis",)), {redis: (1, 0)}),
        (Selection(service=("shop",)), {stock: (2, 0), redis: (1, 0)}),
        (Selection(environment=("staging",), where=("tier = gold",)), {}),
    ]:
        assert_edges(platform, expected, selection=selection)
    for step in ("5m", "150s"):
        query = ServiceGraph(**WINDOW, step=step, selection=Selection(service=("stock",)))
        assert platform.engine.run(query).rows["time"].to_pylist() == [moment(NOON), moment(later)]
    with pytest.raises(InvalidInputError, match="group_by"):
        edges(platform, group_by=("service",))
