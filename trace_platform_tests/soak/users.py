"""Those who write and read during a soak. Each can say afterwards what is wrong with its data."""

import itertools
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx

from trace_platform_tests.query.oracle import Fact
from trace_platform_tests.soak.ledger import (
    WINDOW,
    ThinnedAnswerError,
    compare,
    every_row,
    history_discrepancies,
    lookup_discrepancies,
)
from trace_platform_tests.spans import DAY, HOUR, NOON, PROTOBUF, SECOND, moment, payload, trace_id

MIDNIGHT = NOON + 12 * HOUR
_ids = itertools.count(1)


@dataclass(frozen=True)
class Acknowledged:
    server: int
    response: httpx.Response
    in_doubt: bool
    """An earlier attempt reached a server, which may yet carry it out when it wakes."""


class User:
    """Acts every so many `seconds`. Those with one period act at once, so their commits race."""

    seconds = 2

    def __init__(self, cluster, ledger, random, stopping):
        self.cluster, self.ledger, self.random, self.stopping = cluster, ledger, random, stopping

    def run(self):
        while not self.stopping.wait(self.seconds - time.monotonic() % self.seconds):
            self.act()

    def act(self):
        raise NotImplementedError

    def discrepancies(self, client):
        return ()

    def insist(self, method, path, *, again_on=(), done_on=(), **request):
        """Asks any server until one acknowledges it, as the Collector does."""
        in_doubt, timeout, deadline = False, 2, time.monotonic() + 180
        while time.monotonic() < deadline:
            server = self.random.randrange(len(self.cluster.clients))
            try:
                client = self.cluster.clients[server]
                response = client.request(method, path, timeout=timeout, **request)
                status = response.status_code
                if status in done_on or (
                    status not in again_on and self.ledger.is_answer(response)
                ):
                    return Acknowledged(server, response, in_doubt)
                assert status in (429, 503, *again_on), self.ledger.complaints
                in_doubt = True
            except httpx.ConnectError:
                pass
            except httpx.TransportError:
                in_doubt, timeout = True, timeout + 1
            time.sleep(0.1)
        raise AssertionError(f"No server has acknowledged {method} {path} for three minutes.")

    def send(self, facts):
        body = payload([fact.sent() for fact in facts])
        acknowledged = self.insist("POST", "/v1/traces", content=body, headers=PROTOBUF)
        self.ledger.count("batches")
        self.ledger.count("spans", len(facts))
        return acknowledged

    def order(self, task, meanwhile=lambda: None, **details):
        """Waits until a maintainer has carried it out."""
        order, deadline = self.cluster.orders.give(task, **details), time.monotonic() + 300
        while not order.is_finished():
            assert time.monotonic() < deadline, f"No maintainer has finished {order.work}."
            meanwhile()
            time.sleep(0.1)

    def spans(self, count, *, parent=None, around=MIDNIGHT, attributes=()):
        """Of one trace: a new one, or the parent's."""
        random, kin = self.random, [parent] if parent else []
        start = parent.start if parent else around + random.randrange(-HOUR, HOUR)
        for number in itertools.islice(_ids, count):
            tier = random.choice(["gold", "silver", "silver"])
            fact = Fact(
                trace=kin[0].trace if kin else trace_id(number),
                id=number,
                parent=random.choice(kin).id if kin else None,
                service=random.choice("abcd"),
                name="work",
                start=start + random.randrange(SECOND),
                duration=random.randrange(SECOND),
                error=random.random() < 0.1,
                attributes=(("n", number), ("tier", tier), *attributes),
            )
            kin.append(fact)
        return kin[-count:]


class Sender(User):
    """Many batches arrive twice. Some spans join old traces, and a few of those on another date."""

    seconds = 1

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._earlier = []

    def act(self):
        random, facts = self.random, []
        for _ in range(3):
            is_late = self._earlier and random.random() < 0.3
            facts += self.spans(4, parent=random.choice(self._earlier) if is_late else None)
        self._earlier.append(facts[-1])
        if random.random() < 0.05:
            facts[0] = replace(facts[0], start=MIDNIGHT - DAY)
        server = self.send(facts).server
        self.ledger.acknowledge(server, facts)
        if self.cluster.workers[server] > 1:
            self.ledger.count("batches_by_workers")


class Reader(User):
    seconds = 0.25

    def act(self):
        server = self.random.randrange(len(self.cluster.clients))
        client, random = self.cluster.clients[server], self.random
        with suppress(httpx.TransportError):
            if random.random() < 0.1:
                path = random.choice(["/v1/stats/spans", "/v1/traces", "/v1/service-graph"])
                parameters = WINDOW | random.choice([{}, {"where": "tier = gold"}])
                if self.ledger.is_answer(client.get(path, params=parameters, timeout=5)):
                    self.ledger.count("queries")
            elif fact := self.ledger.any_of(server, random):
                self.ledger.judge_lookup(fact, client.get(f"/v1/traces/{fact.trace}", timeout=2))


class Scorer(User):
    """Saves scores, and corrects them. Each id must end with one row, of its last value."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._values, self._in_doubt = {}, defaultdict(set)

    def act(self):
        is_correction = self._values and self.random.random() < 0.5
        value = next(_ids)
        key = self.random.choice(list(self._values)) if is_correction else f"score-{value}"
        score = {"id": key, "trace_id": trace_id(key), "name": "quality", "value": value}
        if self.insist("POST", "/v1/scores", json={"scores": [score]}).in_doubt:
            self._in_doubt[key].add(value)
        self._values[key] = value
        self.ledger.count("scores")

    def discrepancies(self, client):
        stored = defaultdict(list)
        for row in every_row(client, "/v1/scores", "scores", {"name": "quality"}):
            key, value = row["id"], row["value"]
            stored[key].append(self._values[key] if value in self._in_doubt[key] else value)
        return compare("score", stored, {key: [value] for key, value in self._values.items()})


class Eraser(User):
    """Sends traces and scores them, and has them deleted by their ids or by an attribute."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._erased, self._scores_in_doubt = [], set()

    def act(self):
        user = f"user-{next(_ids)}"
        facts = self.spans(4, attributes=[("user.id", user)])
        trace, acknowledged = facts[0].trace, self.send(facts)
        if acknowledged.in_doubt:
            # A copy could be stored after the delete, and would rightly stay.
            self.ledger.acknowledge(acknowledged.server, facts)
            return
        score = {"trace_id": trace, "name": "erased", "value": 1}
        if self.insist("POST", "/v1/scores", json={"scores": [score]}).in_doubt:
            self._scores_in_doubt.add(trace)
        self.stopping.wait(self.random.uniform(0, self.seconds))  # To be derived and indexed.
        selections = [{"trace_ids": [trace]}, {"attributes": [("user.id", user)]}]
        self.order("delete", **self.random.choice(selections))
        self._erased.append(trace)
        self.ledger.count("erasures")

    def discrepancies(self, client):
        yield from lookup_discrepancies(client, dict.fromkeys(self._erased, ()))
        for row in every_row(client, "/v1/scores", "scores", {"name": "erased"}):
            if row["trace_id"] not in self._scores_in_doubt:
                yield f"score of the erased trace {row['trace_id']}"


class Scrubber(User):
    """Leaks a secret, and has it scrubbed. The spans stay in the ledger."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._scrubbed = {}

    def act(self):
        key = f"secret.{next(_ids)}"
        facts = self.spans(4, attributes=[(key, "hunter2")])
        acknowledged = self.send(facts)
        self.ledger.acknowledge(acknowledged.server, facts)
        if not acknowledged.in_doubt:
            self.stopping.wait(self.random.uniform(0, self.seconds))
            self.order("scrub", keys=[key])
            self._scrubbed[key] = facts[0].trace
            self.ledger.count("scrubbed_keys")

    def discrepancies(self, client):
        for key, trace in self._scrubbed.items():
            values = client.get("/v1/attribute-values", params=WINDOW | {"key": key})
            for response in (values, client.get(f"/v1/traces/{trace}")):
                if "hunter2" in response.raise_for_status().text:
                    yield f"secret in {response.url}"


class Historian(User):
    """Fills one expired date after another, and has each thinned. Its figures must never change.

    Of a date's three traces one is kept by a rule, one by its id, and one goes.
    """

    _FIRST_NOON = NOON - 800 * DAY

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._dates, self._kept, self._gone, self._in_doubt = [], {}, set(), set()

    def act(self):
        noon = self._FIRST_NOON + len(self._dates) * DAY
        failed, chosen, plain = (
            [replace(fact, error=error) for fact in self.spans(3, around=noon)]
            for error in (True, False, False)
        )
        # The date before is sent again, now that it is sealed.
        facts = [*failed, *chosen, *plain]
        sent = [*facts, *(self._dates[-1] if self._dates else ())]
        if (acknowledged := self.send(sent)).in_doubt:
            self._in_doubt.update(fact.trace for fact in sent)
        self._dates.append(facts)
        self._kept[failed[0].trace] = failed
        # A maintainer that is still at the last order may have thinned this date already.
        keeping = self.insist("PUT", f"/v1/kept-traces/{chosen[0].trace}", done_on=[404])
        if keeping.response.is_success:
            self._kept[chosen[0].trace] = chosen
            self.ledger.count("kept_traces")
        client = self.cluster.clients[acknowledged.server]
        self.order("retention", lambda: self._watch(client), table="trace_spans")
        self._gone.add(plain[0].trace)
        self.ledger.count("thinned_dates")

    def discrepancies(self, client):
        yield from self._of_figures(client)
        gone = dict.fromkeys(self._gone - self._in_doubt, ())
        yield from lookup_discrepancies(client, self._kept | gone)

    def _watch(self, client):
        with suppress(httpx.HTTPError, ThinnedAnswerError):
            self.ledger.complaints += [f"while thinning: {x}" for x in self._of_figures(client)]
        time.sleep(1)

    def _of_figures(self, client):
        ends = (self._FIRST_NOON, self._FIRST_NOON + (len(self._dates) + 1) * DAY)
        start, end = (str(moment(each).date()) for each in ends)
        facts = [fact for date in self._dates for fact in date]
        return history_discrepancies(client, facts, {"start": start, "end": end})


class Curator(User):
    """Inserts rows into a lasting dataset, each exactly once, and makes and drops others."""

    seconds = 6
    _LASTING = "soak.rows.lasting"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._rows, self._dropped = 0, []

    def act(self):
        if not self._rows:
            self._register(self._LASTING)
        self._insert(self._LASTING)
        self._rows += 1
        name = f"soak.rows.passing_{next(_ids)}"
        in_doubt = self._register(name)
        self._insert(name)
        # 409 says that a lease is in the way, and 404 that an earlier attempt has dropped it.
        self.insist("DELETE", f"/v1/datasets/{name}", again_on=[409], done_on=[404])
        self._dropped += [] if in_doubt else [name]
        self.ledger.count("dropped_datasets")

    def discrepancies(self, client):
        listed = client.get("/v1/datasets").raise_for_status().json()["datasets"]
        rows = {each["name"]: each["rows"] for each in listed}
        actual = {name: rows.get(name) for name in (self._LASTING, *self._dropped)}
        return compare("rows of", actual, {self._LASTING: self._rows})

    def _register(self, name):
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        return self.insist("PUT", f"/v1/datasets/{name}", json=schema).in_doubt

    def _insert(self, name):
        number = next(_ids)
        request = {"json": [{"n": number}], "headers": {"Idempotency-Key": str(number)}}
        self.insist("POST", f"/v1/datasets/{name}/rows", **request)
        self.ledger.count("dataset_rows")


USERS = (Sender, Sender, Sender, Reader, Scorer, Eraser, Scrubber, Historian, Curator)
