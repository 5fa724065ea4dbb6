"""Traps at the steps of commits and leases. A process that reaches an armed step freezes there.

A step is named by its writer and its place, such as `compact.after_upload`. Processes say which
steps they pass, so a new writer is aimed at without being listed here.
"""

import os
import signal
import threading
from contextlib import suppress

from trace_platform.postgres import commit_queue, leases
from trace_platform.postgres.bounds import Bounds
from trace_platform.storage.store import Store


class Traps:
    """Files in a folder that all processes share. Renaming one springs it for one process only."""

    def __init__(self, folder):
        self._passed, self._armed, self._sprung = (
            folder / name for name in ("passed", "armed", "sprung")
        )
        for each in (self._passed, self._armed, self._sprung):
            each.mkdir(exist_ok=True)
        self._done = folder / "done"
        self._done.touch()

    def steps(self):
        """Those that some process has passed."""
        return sorted(os.listdir(self._passed))

    def note_done(self, work):
        with self._done.open("a") as file:
            file.write(f"{work}\n")

    def work_done(self):
        return self._done.read_text().split()

    def arm(self, step):
        (self._armed / step).touch()

    def is_armed(self, step):
        return (self._armed / step).exists()

    def disarm(self, step):
        """The id of the process that was caught, if one was."""
        (self._armed / step).unlink(missing_ok=True)
        for file in self._sprung.glob(f"{step} *"):
            file.unlink()
            return int(file.name.split()[1])
        return None

    def reach(self, step):
        (self._passed / step).touch()
        with suppress(FileNotFoundError):
            (self._armed / step).rename(self._sprung / f"{step} {os.getpid()}")
            signal.raise_signal(signal.SIGSTOP)


def set_traps(traps, current_task=lambda: None):
    """Make this process pass the traps on both sides of each write to the store or Postgres."""

    def writer(table):
        if threading.current_thread().name == "committer":
            return "committer"
        return current_task() or ("ingest" if table == "trace_spans" else table)

    def surround(owner, name, describe):
        original = getattr(owner, name)

        def surrounded(*arguments, **options):
            table, place = describe(*arguments)
            traps.reach(f"{writer(table)}.before_{place}")
            result = original(*arguments, **options)
            traps.reach(f"{writer(table)}.after_{place}")
            return result

        setattr(owner, name, surrounded)

    def put(store, key, data):
        table = "start" if key.startswith("_probes/") else key.partition("/")[0]
        return table, "commit" if "/_delta_log/" in key else "upload"

    def settled(database, entries, version, failure):
        if version is not None and len(entries) > 1:
            traps.note_done("group_commit")
        return "trace_spans", "answering"

    surround(Store, "put", put)
    surround(Store, "put_if_absent", put)
    surround(Store, "delete", lambda store, keys: ("start", "delete"))
    surround(Bounds, "record", lambda *_: ("trace_spans", "bounds"))
    surround(commit_queue, "enqueue", lambda *_: ("trace_spans", "queueing"))
    surround(commit_queue, "settle", settled)
    for name in ("acquire", "release"):
        surround(leases, name, lambda *_, name=name: ("trace_spans", f"lease_{name}"))
