"""What a soak's processes run."""

import multiprocessing
import os
import random
import sys
import time
from datetime import datetime
from pathlib import Path

from trace_platform.errors import PlatformError
from trace_platform.maintenance.erasure.scrub import AttributesToScrub, scrub
from trace_platform.maintenance.runner import Status, TaskOptions, run_task, tables_for
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform_tests.forking import command
from trace_platform_tests.soak.ledger import WINDOW
from trace_platform_tests.soak.orders import Orders
from trace_platform_tests.soak.steps import Traps, set_traps

TASKS = ("derive", "compact", "cluster", "index", "checkpoint", "vacuum")
LONG_TASKS = ("delete", "scrub", "retention")
"""They are run only when ordered."""
_IDLE_TABLES = ("dispatch_acks", "eval_scenarios")


def server(port, workers):
    set_traps(Traps(_folder()))
    # Workers are forked too, so that they start at once and have the traps.
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: forking
    command("serve", "--port", str(port), "--grpc-port", "0", "--workers", str(workers))


def dagster(workspace):
    os.execv(sys.executable, [sys.executable, "-m", "dagster._daemon", "run", "-w", workspace])


def maintainer(takes_long_orders):
    try:
        Maintainer(takes_long_orders).run()
    except PlatformError as error:
        print(f"start: {error}", flush=True)


class Maintainer:
    """Carries out orders, and between them runs tasks in random order.

    `maintain all` would start from the top after every fault, and seldom get as far as vacuum.
    """

    def __init__(self, takes_long_orders):
        """The others seldom erase or thin, or they would do little but wait for its lease."""
        self._orders, self._task = Orders(_folder()), "start"
        self._chance_of_long_order = 0.9 if takes_long_orders else 0.05
        self._traps = Traps(_folder())
        set_traps(self._traps, lambda: self._task)

    def run(self):
        with open_platform(load_settings()) as platform:
            while True:
                try:
                    self._work(platform.lake)
                except PlatformError as error:
                    print(f"{self._task}: {error}", flush=True)
                time.sleep(0.1)

    def _work(self, lake):
        takes_any = random.random() < self._chance_of_long_order
        if order := self._orders.any(lambda task: takes_any or task not in LONG_TASKS):
            if self._do(lake, patience=1, **order.work):
                order.finish()
        else:
            task = random.choice([*TASKS, "erase", "derive", "derive", "derive", "compact"])
            tables = [name for name in tables_for(lake, task) if name not in _IDLE_TABLES]
            on_spans = "trace_spans" in tables and random.random() < 0.5
            self._do(lake, task, table="trace_spans" if on_spans else random.choice(tables))

    def _do(self, lake, task, table=None, patience=0, **selection):
        """False if another's lease was in the way."""
        self._task, options = task, TaskOptions(thorough=True, patience=patience)
        if task == "delete":
            delete_traces(lake, TracesToDelete(**selection), options)
        elif task == "scrub":
            start, end = (datetime.fromisoformat(f"{day}T00:00Z") for day in WINDOW.values())
            scrub(lake, AttributesToScrub(**selection, start=start, end=end), options)
        elif (report := run_task(lake, task, table, options)).status is not Status.DONE:
            return report.status is Status.NOTHING_TO_DO
        self._traps.note_done(task)
        return True


def _folder():
    return Path(os.environ["TRACE_PLATFORM_HOME"])
