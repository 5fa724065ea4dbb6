"""What the proxy saw, and sums over it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Effect = Literal["error", "stall", "disconnect", "drop_answer", "ignore_condition"]
"""How the benchmark's proxy made a request go wrong."""
FLOOR_BYTES = 4096
"""The size of the GET whose time is the floor: the least that an answer from the store takes."""

Kind = Literal["get", "get_range", "head", "list", "put", "delete"]


@dataclass(frozen=True, slots=True)
class TimedRequest:
    """The proxy's record of one request to the store."""

    kind: Kind
    key: str
    """Without the bucket. A listing's is its prefix, and a bulk delete's is its first key."""
    start: float
    """By `time.monotonic()`, like `end`."""
    end: float = math.inf
    """Infinite while the request is in flight."""
    status: int = 0
    """Zero if the client has had no answer."""
    bytes: int = 0
    """Of the request's body for a put, else of the answer's."""
    fault: Effect | None = None


@dataclass(frozen=True)
class Counts:
    """How many requests of each kind the store was sent."""

    get: int = 0
    get_range: int = 0
    head: int = 0
    list: int = 0
    put: int = 0
    delete: int = 0

    @classmethod
    def of(cls, requests: Iterable[TimedRequest]) -> "Counts":
        return cls(**Counter[str](request.kind for request in requests))

    @property
    def total(self) -> int:
        return self.get + self.get_range + self.head + self.list + self.put + self.delete


def serial_round_trips(requests: Iterable[TimedRequest]) -> int:
    """The longest chain of requests in which each began after the one before it had ended.

    Requests sent together are sure to overlap only if the proxy adds some latency.
    """
    trips, free_at = 0, -math.inf
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= free_at:
            trips, free_at = trips + 1, request.end
    return trips
