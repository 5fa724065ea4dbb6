"""Runs tasks in random order, without pause, and prints each that did something.

`maintain all` would start from the top after every fault, and seldom get as far as vacuum.
"""

import random
import time

from trace_platform.errors import PlatformError
from trace_platform.maintenance.runner import Status, TaskOptions, run_task, tables_for
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings

TASKS = ("derive", "compact", "checkpoint", "vacuum")
_TABLES = ("trace_spans", "trace_summaries", "span_metrics", "service_edges")


def maintain(lake):
    while True:
        task = random.choice(TASKS)
        table = random.choice([name for name in tables_for(lake, task) if name in _TABLES])
        if run_task(lake, task, table, TaskOptions(thorough=True)).status is Status.DONE:
            print(f"done {task}", flush=True)
        time.sleep(0.05)


if __name__ == "__main__":
    while True:
        try:
            with open_platform(load_settings()) as platform:
                maintain(platform.lake)
        except PlatformError as error:
            print(error, flush=True)
            time.sleep(0.2)
