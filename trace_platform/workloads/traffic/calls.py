"""The spans that instrumentation libraries make for HTTP, gRPC, databases and queues."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.workloads.traffic.fleet import FRONTEND, Service
from trace_platform.workloads.traffic.spans import SimulatedError, Step, Trace

_NETWORK_MS = 0.25
_USERS = 50_000
_GRPC_OK = 0
_GRPC_INTERNAL = 13
_USER_AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/141.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
    "ShopApp/7.4 (Android 15)",
)


@contextmanager
def web_request(
    trace: Trace, method: str, route: str, path: str = "", status: int = 200
) -> Iterator[Step]:
    """A visitor's request to the frontend: the root of a trace."""
    with trace.root(FRONTEND, "http", f"{method} {route}", Span.SPAN_KIND_SERVER) as server:
        user = server.rng.randrange(_USERS)
        server.set(
            {
                "http.request.method": method,
                "http.route": route,
                "url.path": path or route,
                "url.scheme": "https",
                "server.address": "shop.example.com",
                "network.protocol.version": "2",
                "client.address": f"198.51.100.{user % 254 + 1}",
                "user_agent.original": _USER_AGENTS[user % len(_USER_AGENTS)],
                "user.id": f"u-{user:05}",
            }
        )
        server.work(0.8)
        with _outcome("http.response.status_code", status, 500, server):
            yield server
        server.work(1.5)
        server.set({"http.response.body.size": round(server.rng.lognormvariate(8, 1))})


@contextmanager
def rpc(caller: Step, service: Service, method: str) -> Iterator[Step]:
    """A gRPC call: the client's span, and inside it the server's, which is yielded."""
    interface = f"shop.{service.name.title()}Service"
    name = f"{interface}/{method}"
    shared = {"rpc.system": "grpc", "rpc.service": interface, "rpc.method": method}
    with caller.child("grpc", name, Span.SPAN_KIND_CLIENT) as client:
        client.set({**shared, "server.address": service.name, "server.port": 8080})
        client.work(_NETWORK_MS)
        with (
            client.child("grpc", name, Span.SPAN_KIND_SERVER, service) as server,
            _outcome("rpc.grpc.status_code", _GRPC_OK, _GRPC_INTERNAL, client, server),
        ):
            server.set(shared)
            server.work(0.3)
            yield server
        client.work(_NETWORK_MS)


@contextmanager
def http_post(caller: Step, host: str, path: str) -> Iterator[Step]:
    """A call to another company, whose side of it we do not see."""
    with caller.child("http", "POST", Span.SPAN_KIND_CLIENT) as client:
        client.set(
            {
                "http.request.method": "POST",
                "url.full": f"https://{host}{path}",
                "server.address": host,
                "server.port": 443,
            }
        )
        with _outcome("http.response.status_code", 200, 503, client):
            yield client


def sql(caller: Step, table: str, statement: str, median_ms: float, rows: int = 1) -> None:
    operation = statement.split()[0]
    with caller.child("postgresql", f"{operation} {table}", Span.SPAN_KIND_CLIENT) as query:
        query.set(
            {
                "db.system.name": "postgresql",
                "db.namespace": "shop",
                "db.collection.name": table,
                "db.operation.name": operation,
                "db.query.text": statement,
                "server.address": "postgres",
                "server.port": 5432,
            }
        )
        query.work(median_ms)
        query.may_fail(0.002, "QueryCanceled", "canceling statement due to statement timeout")
        query.set({"db.response.returned_rows": rows})


def redis(caller: Step, command: str) -> None:
    with caller.child("redis", command, Span.SPAN_KIND_CLIENT) as call:
        call.set(
            {
                "db.system.name": "redis",
                "db.operation.name": command,
                "server.address": "redis",
                "server.port": 6379,
            }
        )
        call.work(0.4)
        call.may_fail(0.001, "ConnectionError", "connection to redis:6379 was reset")


def send(caller: Step, topic: str) -> Step:
    """Publish a message, and return the finished span for `process`."""
    with caller.child("kafka", f"send {topic}", Span.SPAN_KIND_PRODUCER) as producer:
        _describe_message(producer, "send", topic)
        producer.work(2)
    return producer


@contextmanager
def process(producer: Step, topic: str, service: Service) -> Iterator[Step]:
    """Consume a message, after its producer's span has ended."""
    with producer.child("kafka", f"process {topic}", Span.SPAN_KIND_CONSUMER, service) as consumer:
        _describe_message(consumer, "process", topic)
        consumer.set({"messaging.consumer.group.name": service.name})
        consumer.span.links.add(trace_id=producer.span.trace_id, span_id=producer.span.span_id)
        yield consumer


def _describe_message(step: Step, operation: Literal["send", "process"], topic: str) -> None:
    step.set(
        {
            "messaging.system": "kafka",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": topic,
            "messaging.destination.partition.id": str(step.span.trace_id[0] % 12),
        }
    )


@contextmanager
def _outcome(key: str, success: int, failure: int, *steps: Step) -> Iterator[None]:
    code = success
    try:
        yield
    except SimulatedError:
        code = failure
        raise
    finally:
        for step in steps:
            step.set({key: code})
