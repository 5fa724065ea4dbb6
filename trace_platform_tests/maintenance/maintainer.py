"""Maintains the spans over and over, and prints each task that did something."""

import time

from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings

if __name__ == "__main__":
    with open_platform(load_settings(), writes=True) as platform:
        while True:
            for report in run_tasks(
                platform.lake, "all", "trace_spans", TaskOptions(thorough=True)
            ):
                if report.status == "done":
                    print(report.task, flush=True)
            time.sleep(0.2)
