"""Runs every task over and over, and prints those that did something to the spans."""

from trace_platform.maintenance.tasks import TaskOptions, run_tasks
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings

if __name__ == "__main__":
    with open_platform(load_settings(), writes=True) as platform:
        while True:
            for report in run_tasks(platform.lake, "all", None, TaskOptions(thorough=True)):
                if report.status == "done" and report.table == "trace_spans":
                    print(report.task, flush=True)
