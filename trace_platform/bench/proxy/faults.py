"""Ways for the proxy to misbehave, and the choice of the requests that suffer them."""

import random
import re
from dataclasses import dataclass

from trace_platform.errors import InvalidInputError
from trace_platform.workloads.store_requests import Effect


@dataclass(frozen=True)
class Fault:
    """Tells the proxy how to misbehave, and for which requests.

    Where several faults pick a request, the one injected first applies.

    - `error`: answer `status`; the store never sees the request.
    - `stall`: hold the request for `seconds`, or until faults are cleared, then pass it on.
    - `disconnect`: cut the connection; the store never sees the request.
    - `drop_answer`: let the request take effect, then cut the connection.
    - `ignore_condition`: strip If-None-Match, like a store without conditional PUT.
    """

    effect: Effect
    method: str | None = None
    """An HTTP method, or None for all."""
    key: str = ""
    """A regular expression that is searched for in the key."""
    count: int | None = None
    """How many requests suffer it, or None for no end."""
    skip: int = 0
    """How many matching requests pass unharmed first."""
    probability: float = 1.0
    seed: int = 0
    status: int = 503
    seconds: float = 3600.0

    def __post_init__(self) -> None:
        try:
            re.compile(self.key)
        except re.error as error:
            raise InvalidInputError(f"{self.key!r} is no regular expression: {error}") from error


class ArmedFault:
    """A fault with the state that decides whether it strikes next."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self._random = random.Random(fault.seed)
        self._matched = 0
        self._struck = 0

    def strikes(self, method: str, key: str) -> bool:
        fault = self.fault
        if (fault.method or method).upper() != method or not re.search(fault.key, key):
            return False
        self._matched += 1
        if self._matched <= fault.skip or self._struck == fault.count:
            return False
        if self._random.random() >= fault.probability:
            return False
        self._struck += 1
        return True
