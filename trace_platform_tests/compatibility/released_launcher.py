"""The other end of `released.py`. It runs on the release's code, and so uses that code's names."""

import json
import os
import sys

import trace_platform.maintenance.tasks
import trace_platform.server.serve
from trace_platform import cli


def run_dagster():
    """A sensor's tick and a run. Prints the sensor's cursor."""
    import dagster as dg

    from trace_platform.definitions import defs

    repository = defs.get_repository_def()
    with dg.DagsterInstance.get() as instance:
        context = dg.build_sensor_context(instance, repository_def=repository)
        tick = repository.get_sensor_def("new_versions").evaluate_tick(context)
        for event in tick.asset_events:
            instance.report_runless_asset_event(event)
        repository.get_job("derive").execute_in_process(instance=instance)
    print(f"\n{tick.cursor}")


def run(request):
    with open(request["log"], "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv = ["trace-platform", *request["arguments"]]
    if request["arguments"] == ["dagster"]:
        run_dagster()
    else:
        cli.main()
    sys.exit()


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


if __name__ == "__main__":
    print(trace_platform.__file__, flush=True)
    while line := sys.stdin.readline():
        request = json.loads(line)
        if "stop" in request:
            os.kill(request["stop"], request["signal"])
            print(status_of(request["stop"]), flush=True)
        elif pid := os.fork():
            print(status_of(pid) if request["wait"] else pid, flush=True)
        else:
            run(request)
