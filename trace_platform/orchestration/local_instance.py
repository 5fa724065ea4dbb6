"""Dagster's home on this machine, and the runs in it that a stop would leave unfinished."""

import json
import time
from importlib import resources
from pathlib import Path

import dagster as dg

# The name that Dagster gives the module by itself, so that `dagster dev` can finish our runs.
_LOCATION = "trace_platform.definitions"
_CANCEL_SECONDS = 5
_WITH_A_PROCESS = dg.RunsFilter(
    statuses=[
        dg.DagsterRunStatus.STARTING,
        dg.DagsterRunStatus.STARTED,
        dg.DagsterRunStatus.CANCELING,
    ]
)


def open_instance(home: Path) -> dg.DagsterInstance:
    """Creates Dagster's tables too, so that its processes do not race to."""
    config = resources.files("trace_platform.orchestration").joinpath("dagster.yaml")
    (home / "dagster.yaml").write_text(config.read_text())
    return dg.DagsterInstance.from_config(str(home))


class LocalInstance:
    """An instance whose runs all have their processes under one `up`."""

    def __init__(self, home: Path) -> None:
        self._home, self._instance = home, open_instance(home)

    def write_workspace(self, socket: Path) -> Path:
        """The UI and the daemon share one code server, so that a reload reaches both."""
        path = self._home / "workspace.yaml"
        location = {"grpc_server": {"socket": str(socket), "location_name": _LOCATION}}
        path.write_text(json.dumps({"load_from": [location]}))
        return path

    def cancel_runs(self) -> None:
        """Ask each run to stop, so that it gives up its lease and does not count as a failure."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while (runs := self._instance.get_runs(_WITH_A_PROCESS)) and time.monotonic() < deadline:
            for run in runs:
                if run.status == dg.DagsterRunStatus.STARTED:
                    self._instance.run_launcher.terminate(run.run_id)
            time.sleep(0.2)

    def close_abandoned_runs(self) -> None:
        """For when no run has a process. Sensors would otherwise wait until those time out."""
        for run in self._instance.get_runs(_WITH_A_PROCESS):
            self._instance.report_run_canceled(run, "`trace-platform up` stopped during this run.")

    def close(self) -> None:
        self._instance.dispose()
