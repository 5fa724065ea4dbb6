"""Senders that retry as the Collector does, and readers."""

import itertools
import time
from contextlib import suppress

import httpx

from trace_platform_tests.query.oracle import Fact
from trace_platform_tests.soak.ledger import WINDOW
from trace_platform_tests.spans import DAY, HOUR, NOON, PROTOBUF, SECOND, payload, trace_id

_TIMEOUT_SECONDS = 5
_ids = itertools.count(1)


def send(clients, ledger, random, stopping):
    """Each batch until it is acknowledged, so many arrive twice. Some spans join old traces."""
    earlier = []
    while not stopping.wait(0.3):
        facts = []
        for _ in range(3):
            kin = [random.choice(earlier)] if earlier and random.random() < 0.3 else []
            for _ in range(4):
                kin.append(_span(random, random.choice(kin) if kin else None))
                facts.append(kin[-1])
        earlier.append(facts[-1])
        body = payload([fact.sent() for fact in facts])
        while True:
            server = random.randrange(len(clients))
            with suppress(httpx.TransportError):
                response = clients[server].post(
                    "/v1/traces", content=body, headers=PROTOBUF, timeout=_TIMEOUT_SECONDS
                )
                if response.is_success:
                    ledger.acknowledge(server, facts)
                    break
                ledger.judge_refusal(response)
            time.sleep(0.2)


def read(clients, ledger, random, stopping):
    while not stopping.wait(0.1):
        server = random.randrange(len(clients))
        with suppress(httpx.TransportError):
            if random.random() < 0.1:
                path = random.choice(["/v1/stats/spans", "/v1/traces", "/v1/service-graph"])
                response = clients[server].get(path, params=WINDOW, timeout=_TIMEOUT_SECONDS)
                if not response.is_success:
                    ledger.judge_refusal(response)
            elif fact := ledger.any_of(server, random):
                ledger.judge_read(
                    fact, clients[server].get(f"/v1/traces/{fact.trace}", timeout=_TIMEOUT_SECONDS)
                )


def _span(random, parent):
    number, midnight = next(_ids), NOON + 12 * HOUR
    start = parent.start if parent else midnight + random.randrange(-HOUR, HOUR)
    return Fact(
        trace=parent.trace if parent else trace_id(number),
        id=number,
        parent=parent and parent.id,
        service=random.choice("abcd"),
        name="work",
        start=midnight - DAY if random.random() < 0.005 else start + random.randrange(SECOND),
        duration=random.randrange(SECOND),
        error=random.random() < 0.1,
        attributes=(("n", number),),
    )
