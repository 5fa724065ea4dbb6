"""What goes wrong. Faults overlap. Each is mended when it ends, and counts only if it struck."""

import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import psycopg

from trace_platform.bench.proxy import Fault
from trace_platform.postgres import embedded
from trace_platform_tests.soak.cluster import send_signal
from trace_platform_tests.soak.programs import LONG_TASKS, TASKS

SHARES = {
    "kill_at_step": 9,
    "pause_at_step": 18,
    "steal_lease": 10,
    "kill_committer": 1,
    "pause_committer": 3,
    "kill_server": 1,
    "kill_maintainer": 1,
    "pause_server": 2,
    "pause_maintainer": 2,
    "restart_postgres": 1,
    "lose_notifications": 2,
    "store_errors": 2,
    "store_stalls": 2,
    "lose_answers": 3,
}
"""How often each method of `Faults` is tried. Those that stop all work are rare."""

_SECONDS = (*[0.1, 0.2, 0.3, 0.5] * 4, 1, 1, 2.5, 5)
"""The longest outlast leases and pins."""
_TRAP_SECONDS = 15
_STRIKES_A_RUN = 4
"""A long task passes many steps, and would never finish if it were struck at them all."""


class Faults:
    """Each fault takes a source of chance, and returns whether it struck."""

    def __init__(self, cluster):
        self._cluster, self._lock = cluster, threading.Lock()
        self._store_is_faulty, self._postgres_is_down = threading.Lock(), threading.Lock()
        self._aimed_at, self._tries = set(), Counter()
        self.ending = threading.Event()
        self.steps_struck = Counter()

    def kill_at_step(self, random):
        return send_signal(self._catch(random), signal.SIGKILL)

    def pause_at_step(self, random):
        return self._pause(self._catch(random), random)

    def kill_committer(self, random):
        return send_signal(self._catch(random, writers=("committer",)), signal.SIGKILL)

    def pause_committer(self, random):
        return self._pause(self._catch(random, writers=("committer",)), random)

    def steal_lease(self, random):
        """A writer's leases expire while it is frozen, and a rival is told to do its work."""
        caught = self._catch(random, places=("upload", "commit", "delete", "after_lease_acquire"))
        expire = (
            "UPDATE leases SET expires_at = now() WHERE owner LIKE %s RETURNING task, table_name"
        )
        lost = []
        with _resuming(caught), suppress(psycopg.OperationalError):
            lost = self._cluster.sql(expire, f"%:{caught[0].pid}:%") if caught else []
            orders = [self._cluster.orders.give(t, table=name) for t, name in lost if t in TASKS]
            if orders:
                self._until(lambda: all(order.is_finished() for order in orders), 2)
                for order in orders:
                    order.finish()
            elif lost:
                time.sleep(random.choice(_SECONDS))
        return bool(lost)

    def kill_server(self, random):
        return send_signal(random.choice(self._cluster.servers).processes(), signal.SIGKILL)

    def kill_maintainer(self, random):
        return send_signal(random.choice(self._cluster.maintainers).processes(), signal.SIGKILL)

    def pause_server(self, random):
        return self._pause(random.choice(self._cluster.servers).processes(), random)

    def pause_maintainer(self, random):
        return self._pause(random.choice(self._cluster.maintainers).processes(), random)

    def restart_postgres(self, random):
        with self._postgres_is_down:
            embedded.stop(self._cluster.folder)
            embedded.ensure_running(self._cluster.folder)
        return True

    def lose_notifications(self, random):
        cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
        with self._postgres_is_down:
            return bool(self._cluster.sql(cut))

    def store_errors(self, random):
        return self._inject(random, "error", status=random.choice([500, 503]))

    def store_stalls(self, random):
        return self._inject(random, "stall", seconds=random.uniform(0.5, 5))

    def lose_answers(self, random):
        return self._inject(random, "drop_answer", method="PUT")

    def _catch(self, random, writers=("",), places=("",)):
        """The process that froze at one of the steps least tried so far, in a list, or none."""
        cluster, done = self._cluster, self._cluster.tasks_done()
        with self._lock:
            aimed = [*self.steps_struck.elements(), *self._aimed_at]
            strikes = Counter(step.partition(".")[0] for step in aimed)
            spared = [task for task in LONG_TASKS if strikes[task] > _STRIKES_A_RUN * done[task]]
            steps = [
                step
                for step in cluster.traps.steps()
                if step not in self._aimed_at and step.endswith(places)
                if step.startswith(writers) and not step.startswith(tuple(spared))
            ]
            if not steps:
                return []
            step = min(steps, key=lambda each: self._tries[each] + random.random())
            self._tries[step] += 1
            self._aimed_at.add(step)
        cluster.traps.arm(step)
        self._until(lambda: not cluster.traps.is_armed(step), _TRAP_SECONDS)
        pid = cluster.traps.disarm(step)
        caught = cluster.own_process(pid) if pid else []
        with self._lock:
            self._aimed_at.discard(step)
            self.steps_struck.update(step for _ in caught)
        for process in caught:
            _await_freezing(process)
        return caught

    def _pause(self, processes, random):
        with _resuming(processes):
            if struck := send_signal(processes, signal.SIGSTOP):
                time.sleep(random.choice(_SECONDS))
        return struck

    def _inject(self, random, effect, **details):
        proxy, key = self._cluster.proxy, random.choice(["", "_delta_log"])
        chance = {"probability": random.choice([0.2, 0.6, 1]), "seed": random.randrange(2**31)}
        with self._store_is_faulty:
            proxy.reset()
            proxy.inject(Fault(effect, key=key, **chance, **details))
            time.sleep(random.choice(_SECONDS))
            proxy.clear_faults()
            return any(request.fault for request in proxy.requests())

    def _until(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not (condition() or time.monotonic() > deadline or self.ending.wait(0.1)):
            pass


@contextmanager
def _resuming(processes):
    try:
        yield
    finally:
        send_signal(processes, signal.SIGCONT)


def _await_freezing(process):
    """It springs the trap a moment before it stops. Another fault may also have woken it since."""
    deadline = time.monotonic() + 1
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_STOPPED and time.monotonic() < deadline:
            time.sleep(0.01)
