import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest

from trace_platform.local.demo.home import enter_demo
from trace_platform.postgres import embedded
from trace_platform.settings import Settings
from trace_platform_tests.processes import COMMAND, eventually

ANY_PORTS = ["--port=0", "--grpc-port=0", "--dagster-port=0"]
STATE = """{
    runsOrError { ... on Runs { results { jobName status } } }
    assetNodes { assetKey { path } }
}"""


@contextmanager
def running_up(folder, *arguments):
    log = folder / "up.log"
    with log.open("w") as output:
        command = [*COMMAND, "up", *ANY_PORTS, *arguments]
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
    try:
        yield process, log
    finally:
        process.terminate()
        process.wait(120)


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.timeout(600)
def test_the_demo_keeps_itself_with_nothing_clicked(configure, deployment, tmp_path):
    configure(dagster_compact_interval="10s", dagster_derive_interval="10m")
    home = tmp_path / "home" / "demo"
    with running_up(tmp_path, "--demo") as (up, log), httpx.Client(trust_env=False) as http:
        eventually(lambda: "Ready." in log.read_text() or up.poll() is not None, 240)
        printed = log.read_text()
        assert up.poll() is None, printed
        trace, dagster = (re.search(rf"{a}\s+(\S+)", printed)[1] for a in ("to open:", "Dagster"))
        assert http.get(trace, timeout=60).is_success
        assert http.get(trace.replace("/ui/trace/", "/v1/traces/"), timeout=60).is_success
        assert f"export TRACE_PLATFORM_HOME={home}" in printed
        assert "unset TRACE_PLATFORM_LAKE_URL TRACE_PLATFORM_POSTGRES_SCHEMA" in printed
        server = re.search(r"Pages and API\s+(\S+)", printed)[1]
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        http.put(f"{server}/v1/datasets/a.b.late", json=schema, timeout=60).raise_for_status()
        assert "already running" in deployment.run("up", "--demo", *ANY_PORTS, expect=1).stderr

        canary = ["check", "--only=canary", "--json", "--no-record"]
        unset = dict.fromkeys(re.search("unset (.*)", printed)[1].split(), "")
        checked = deployment.run(*canary, **unset, TRACE_PLATFORM_HOME=str(home))
        assert [check["status"] for check in json.loads(checked.stdout)["checks"]] == ["passed"]

        def done():
            time.sleep(1)  # Asking more often would slow the runs that we wait for.
            state = http.post(f"{dagster}/graphql", json={"query": STATE}, timeout=60).json()[
                "data"
            ]
            runs = {(run["jobName"], run["status"]) for run in state["runsOrError"]["results"]}
            assert "FAILURE" not in {status for _, status in runs}
            assets = {asset["assetKey"]["path"][-1] for asset in state["assetNodes"]}
            wanted = {(job, "SUCCESS") for job in ("derive", "compact", "warmup")}
            return wanted <= runs and {"ratings", "late"} <= assets

        eventually(done, 300)
        children = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert up.wait(120) == 0
    assert not alive(children)
    assert not embedded.running_url(home)
    assert not os.path.exists(os.environ["TRACE_PLATFORM_LAKE_URL"])


def test_the_demo_drops_every_setting_that_leads_to_the_users_own_systems(tmp_path):
    outward = {name for name in Settings.model_fields if re.search("^gate_|url$|token", name)}
    kept = {"TRACE_PLATFORM_LOG_LEVEL": "debug"}
    environment = {f"trace_platform_{name}": "real" for name in outward} | kept
    enter_demo(tmp_path, environment)
    assert environment == kept | {"TRACE_PLATFORM_HOME": str(tmp_path / "demo")}


def test_a_server_that_cannot_start_is_reported(configure, deployment, tmp_path):
    (tmp_path / "lake").write_text("A file where the lake should be.")
    failed = deployment.run("up", *ANY_PORTS, expect=1)
    assert "The server ended with status 1" in failed.stderr
    assert str(tmp_path / "lake") in failed.stderr


def test_a_busy_port_is_named_with_its_option_before_anything_starts(deployment, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        failed = deployment.run("up", *ANY_PORTS, f"--dagster-port={port}", expect=1)
    assert f"127.0.0.1:{port}" in failed.stderr
    assert "--dagster-port" in failed.stderr
    assert not (tmp_path / "home").exists()


def test_down_stops_this_homes_postgres(configure, deployment, own_postgres):
    configure(home=own_postgres.home)
    assert json.loads(deployment.run("down", "--json").stdout)["stopped"] == [
        str(own_postgres.home)
    ]
    assert not embedded.running_url(own_postgres.home)
    assert "No embedded Postgres" in deployment.run("down").stdout
