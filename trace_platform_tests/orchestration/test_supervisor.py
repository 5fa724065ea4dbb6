import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from trace_platform.errors import UnavailableError
from trace_platform.local.supervisor import Supervisor
from trace_platform_tests.processes import eventually

PARENT = """
import pathlib, sys, threading
from trace_platform.local.supervisor import Supervisor
supervisor = Supervisor(pathlib.Path(sys.argv[1]), threading.Event())
supervisor.start("child", ["/bin/sh", "-c", "sleep 300 & echo $!; wait"])
print(flush=True)
supervisor.pause(300)
"""


def runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def supervisor(tmp_path):
    with closing(Supervisor(tmp_path, threading.Event())) as opened:
        yield opened


def test_a_child_that_ends_is_reported_with_this_starts_output(supervisor, tmp_path):
    (tmp_path / "worker.log").write_text("yesterday\n")
    supervisor.start("worker", ["/bin/sh", "-c", "echo no disk; exit 3"])
    with pytest.raises(UnavailableError, match="worker ended with status 3") as raised:
        supervisor.wait_until("worker", lambda: False)
    assert str(raised.value).splitlines()[1:] == ["no disk"]


def test_a_grandchild_that_ignores_sigterm_is_ended_too(supervisor, tmp_path):
    supervisor.start("child", ["/bin/sh", "-c", "trap '' TERM; sleep 300 & echo $!; wait"])
    pid = int(eventually((tmp_path / "child.log").read_text))
    supervisor.end("child", patience=0.2)
    eventually(lambda: not runs(pid))


def test_children_do_not_outlive_a_parent_that_is_killed(tmp_path):
    command = [sys.executable, "-c", PARENT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        pid = int(eventually((tmp_path / "child.log").read_text))
        parent.kill()
    eventually(lambda: not runs(pid))
