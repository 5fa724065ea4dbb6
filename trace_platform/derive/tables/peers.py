"""The database, queue or service that a span's attributes name as the other end of its call.

Each list of keys has today's semantic convention first, and then the older ones.
"""

import re
from collections.abc import Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.tables.service_edges import NAMED_SERVICE

DATABASE_SYSTEM = ("db.system.name", "db.system", "db.type")
DATABASE_NAME = ("db.namespace", "db.name", "db.instance")
QUEUE_SYSTEM = ("messaging.system",)
QUEUE_NAME = (
    "messaging.destination.template",
    "messaging.destination.name",
    "messaging.destination",
    "messaging.source.name",
    "message_bus.destination",
)
SERVICE_NAME = ("service.peer.name", "peer.service", "upstream_cluster.name", "upstream_cluster")
HOST = ("server.address", "net.peer.name", "http.host", "peer.hostname")
URL = ("url.full", "http.url")
RPC_SERVICE = ("rpc.service",)
ADDRESS = ("network.peer.address", "net.sock.peer.addr", "net.peer.ip", "peer.address", "peer.ipv4")
SHORT_LIVED_QUEUE = (
    "messaging.destination.temporary",
    "messaging.destination.anonymous",
    "messaging.temp_destination",
)

_GROUPS = {
    "database_system": DATABASE_SYSTEM,
    "database": DATABASE_NAME,
    "queue_system": QUEUE_SYSTEM,
    "queue": QUEUE_NAME,
    "short_lived": SHORT_LIVED_QUEUE,
    "service": SERVICE_NAME,
    "host": HOST,
    "url": URL,
    "rpc": RPC_SERVICE,
    "address": ADDRESS,
}
PEER_KEYS = tuple(key for keys in _GROUPS.values() for key in keys)

_IN_KUBERNETES = r"^([^.]+)\.[^.]+\.svc(?:\..*)?$"


def peers(attributes: pa.ChunkedArray) -> pl.DataFrame:
    """For each span, `peer` and `peer_kind`. Both are null where its attributes name no peer."""
    present = set(attributes.combine_chunks().keys.unique().to_pylist())
    named = pl.DataFrame(
        {
            name: _first_of(attributes, [key for key in keys if key in present])
            for name, keys in _GROUPS.items()
        }
    )
    url = pl.when(pl.col("host").is_null()).then(pl.col("url"))
    url_host = url.str.extract(r"^[\w+.-]+://(?:[^/?#]*@)?([^/?#]+)")
    named = named.with_columns(host=pl.coalesce("host", url_host)).drop("url")
    # Many spans name few peers, so each is worked out once.
    distinct = named.unique()
    found = distinct.hstack(_peers_named(distinct))
    spread = named.join(found, named.columns, "left", nulls_equal=True, maintain_order="left")
    return spread.select("peer", "peer_kind")


def _peers_named(named: pl.DataFrame) -> pl.DataFrame:
    short_lived = pl.col("short_lived") == "true"  # Their names would make a node for each reply.
    queue = pl.when(short_lived.fill_null(False).not_()).then(pl.col("queue"))
    named = named.with_columns(_without_port(pl.col("host", "address")))
    host = pl.col("host")
    # An address inside a cluster or a Compose network is a service's name.
    local = pl.coalesce(host.str.extract(_IN_KUBERNETES), host.str.extract(r"^([a-z][\w-]*)$"))
    local = pl.when(local != "localhost").then(local)
    is_name = host.str.contains(r"[g-z]") & (host != "localhost")
    # `shop.CartService` is deployed as `cartservice`. A bare `Service` says too little.
    last_word = pl.col("rpc").str.extract(r"([^.]*)$").str.to_lowercase()
    rpc = pl.when(last_word != "service").then(last_word).otherwise(pl.col("rpc"))
    choices = [
        ("database", _joined(pl.col("database_system"), pl.col("database"))),
        ("queue", _joined(pl.col("queue_system"), queue)),
        (NAMED_SERVICE, pl.coalesce("service", local)),
        ("external", pl.when(is_name).then(host)),
        (NAMED_SERVICE, rpc),
        ("external", pl.coalesce(host, "address")),
    ]
    return named.select(
        peer=pl.coalesce(name for _, name in choices),
        peer_kind=pl.coalesce(pl.when(name.is_not_null()).then(pl.lit(k)) for k, name in choices),
    )


def letters(name: str) -> str:
    """What is the same in a service's own name and in the names that its callers give it."""
    return re.sub(r"[-_. ]", "", name.lower())


def _first_of(attributes: pa.ChunkedArray, keys: Sequence[str]) -> pa.ChunkedArray:
    if not keys:
        return pa.chunked_array([pa.nulls(len(attributes), pa.string())])
    values = (pc.map_lookup(attributes, key, "last") for key in keys)
    return pc.coalesce(*(pc.if_else(pc.equal(each, ""), None, each) for each in values))


def _joined(system: pl.Expr, name: pl.Expr) -> pl.Expr:
    text = pl.concat_str(system, name, separator="/", ignore_nulls=True)
    return pl.when(text != "").then(text)


def _without_port(host: pl.Expr) -> pl.Expr:
    return host.str.to_lowercase().str.replace(r"^([^:]+|\[.*\]):\d+$", "$1")
