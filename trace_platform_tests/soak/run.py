"""One soak, from an empty lake to its verdict."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import httpx
import polars as pl

from trace_platform.postgres.database import Database
from trace_platform_tests.query.oracle import traces_of
from trace_platform_tests.soak.faults import SHARES, Faults
from trace_platform_tests.soak.ledger import (
    Ledger,
    ThinnedAnswerError,
    compare,
    lookup_discrepancies,
)
from trace_platform_tests.soak.programs import TASKS
from trace_platform_tests.soak.users import USERS

EXPECTED_WORK = {*TASKS, "group_commit", "batches_by_workers", "lookups", "scores"}
EXPECTED_WORK |= {"erasures", "scrubbed_keys", "thinned_dates", "dropped_datasets"}
"""A soak in which one of these never happened would prove nothing about it."""
PACE = 2
"""The most faults for each batch of spans that is acknowledged."""
_MOST_AT_ONCE = 40
"""Faults, of which most are traps that wait for their step."""
_SAVED_TURNS = 8
_LOOKUPS = 200
_SETTLING_SECONDS = 30
_OVERTIME_SECONDS = 240


class Soak:
    """The seed fixes the order of the faults and the data that is sent, but not their timing."""

    def __init__(self, cluster, seed):
        self._cluster, self._seed = cluster, seed
        self.ledger, self.faults, self._stopping = Ledger(), Faults(cluster), threading.Event()
        self.struck = Counter()
        self._users = [
            user(cluster, self.ledger, Random(f"{seed}/user/{number}"), self._stopping)
            for number, user in enumerate(USERS)
        ]

    def work(self):
        return self.ledger.work + self._cluster.tasks_done()

    def suffer(self, count, pace=PACE, report=print):
        """Until so many faults have struck, among them one of each kind."""
        with ThreadPoolExecutor(len(self._users)) as pool:
            users = [pool.submit(user.run) for user in self._users]
            try:
                self._strike(count, pace, users, report)
                deadline = time.monotonic() + _OVERTIME_SECONDS
                while missing := EXPECTED_WORK - self.work().keys():
                    assert time.monotonic() < deadline, f"Nothing was done of {missing}."
                    _raise_any(users)
                    time.sleep(0.2)
            finally:
                self._stopping.set()
        _raise_any(users)
        for maintainer in self._cluster.maintainers:
            maintainer.close()
        self._cluster.await_servers()

    def verdict(self):
        """All that is wrong: as the faults left it, and after Postgres is lost and rebuilt."""
        cluster = self._cluster
        found = [*self.ledger.complaints, *self._judge(), *self.lost_from_the_bucket()]
        Database(cluster.environment["TRACE_PLATFORM_POSTGRES_URL"], "trace_platform").drop_schema()
        cluster.run("rebuild")
        found += [f"after rebuild: {each}" for each in self._judge()]
        logs = cluster.logs()
        return found + [f"{log} has a traceback" for log in logs if "Traceback" in logs[log]]

    def discrepancies(self, client):
        judges = [self.ledger, *self._users]
        return [each for judge in judges for each in judge.discrepancies(client)]

    def lost_from_the_bucket(self):
        """Another engine must find every span in `trace_spans`, though some may be there twice."""
        table = f"{self._cluster.environment['TRACE_PLATFORM_LAKE_URL']}/trace_spans"
        spans = pl.scan_delta(table, storage_options=self._cluster.store.environment())
        stored = {int(each, 16) for each in spans.select("span_id").collect().to_series()}
        expected = {fact.id: True for fact in self.ledger.facts}
        return list(compare("stored span", {key: key in stored for key in expected}, expected))

    def _strike(self, count, pace, users, report):
        """Acknowledged batches earn the turns of faults, so faults never outrun the work."""
        chance, deck, active, turns_used = Random(self._seed), [], {}, 0
        reported_at = struck_at = time.monotonic()
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            try:
                while kinds := self._still_wanted(count):
                    time.sleep(0.05)
                    _raise_any(users)
                    for future in [future for future in active if future.done()]:
                        kind = active.pop(future)
                        if future.result():
                            self.struck[kind] += 1
                            struck_at = time.monotonic()
                        else:
                            turns_used -= 1
                    assert time.monotonic() < struck_at + _OVERTIME_SECONDS, f"Stuck at {kinds}."
                    turns = self.ledger.work["batches"] * pace
                    turns_used = max(turns_used, turns - _SAVED_TURNS)
                    if turns_used < turns and len(active) < _MOST_AT_ONCE:
                        deck = [kind for kind in deck if kind in kinds] or _shuffled(kinds, chance)
                        kind, turns_used = deck.pop(), turns_used + 1
                        fault = getattr(self.faults, kind)
                        active[pool.submit(fault, Random(chance.random()))] = kind
                    if time.monotonic() > reported_at + 15:
                        reported_at = time.monotonic()
                        report(f"{self.struck.total()} faults; {listed(self.work())}")
            finally:
                self.faults.ending.set()
        self.struck.update(kind for future, kind in active.items() if future.result())

    def _still_wanted(self, count):
        return [kind for kind in SHARES if self.struck.total() < count or not self.struck[kind]]

    def _judge(self):
        """A server may take a poll to hear of the last commits."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        for client in self._cluster.clients:
            while (found := self._settled(client)) and time.monotonic() < deadline:
                time.sleep(0.5)
            yield from found
        traces = list(traces_of(self.ledger.facts).items())
        some = Random(self._seed).sample(traces, min(len(traces), _LOOKUPS))
        yield from lookup_discrepancies(self._cluster.clients[0], dict(some))

    def _settled(self, client):
        try:
            return self.discrepancies(client)
        except ThinnedAnswerError as error:
            return [str(error)]
        except httpx.HTTPError as error:
            return [f"{error} {getattr(error, 'response', None) and error.response.text}"]


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def _shuffled(kinds, chance):
    deck = [kind for kind in kinds for _ in range(SHARES[kind])]
    return chance.sample(deck, len(deck))


def _raise_any(futures):
    for future in futures:
        if future.done():
            future.result()
