"""One soak, from an empty lake to its verdict."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from trace_platform.postgres.database import Database
from trace_platform_tests.processes import eventually
from trace_platform_tests.soak import load
from trace_platform_tests.soak.faults import FAULTS
from trace_platform_tests.soak.ledger import Ledger
from trace_platform_tests.soak.maintainer import TASKS

_SETTLING_SECONDS = 90


def suffer(cluster, faults, seed, report=print):
    """Send and read through this many faults. The seed fixes the faults, but not their timing."""
    ledger, stopping, chance = Ledger(), threading.Event(), random.Random(seed)
    roles = (load.send, load.send, load.read, load.read)
    with ThreadPoolExecutor(len(roles)) as pool:
        workers = [
            pool.submit(role, cluster.clients, ledger, random.Random(f"{seed}/{n}"), stopping)
            for n, role in enumerate(roles)
        ]
        try:
            deck = []
            for number in range(1, faults + 1):
                deck = deck or chance.sample(FAULTS, len(FAULTS))
                fault, seconds = deck.pop(), chance.choice([0.3, 0.3, 0.5, 0.5, 1, 1, 1, 2, 2, 7])
                progress = f"{len(ledger.facts):,} spans, {ledger.reads:,} reads"
                report(f"{number}: {fault.__name__} for {seconds} s; {progress}")
                fault(cluster, chance, lambda seconds=seconds: time.sleep(seconds))
                time.sleep(chance.choice([0.1, 0.3, 1]))
            # A soak in which some task never had work to do would prove nothing about it.
            eventually(lambda: ledger.reads and cluster.tasks_done().keys() == {*TASKS}, 180)
        finally:
            stopping.set()
    for worker in workers:
        worker.result()
    for maintainer in cluster.maintainers:
        maintainer.close()
    cluster.await_servers()
    return ledger


def verdict(cluster, ledger):
    """Everything that is wrong: as the faults left it, and after Postgres is lost and rebuilt."""
    found = [*ledger.complaints, *_judge(cluster, ledger)]
    Database(cluster.environment["TRACE_PLATFORM_POSTGRES_URL"], "trace_platform").drop_schema()
    cluster.run("rebuild")
    found += [f"after rebuild: {each}" for each in _judge(cluster, ledger)]
    for log in cluster.folder.glob("[sm]*.log"):
        if "Traceback" in log.read_text():
            found.append(f"{log} has a traceback")
    return found


def _judge(cluster, ledger):
    """A server may take a poll to hear of the last commits."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    for client in cluster.clients:
        while (
            found := ledger.discrepancies(client, every_trace=False)
        ) and time.monotonic() < deadline:
            time.sleep(1)
        yield from found
    yield from ledger.discrepancies(cluster.clients[0], every_trace=True)
