"""Maintainers that die, pause, and run beside everything else."""

import itertools
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from trace_platform.bench.proxy.faults import Fault
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform_tests.maintenance.lakes import (
    NO_GRACE,
    SPANS,
    assert_holds,
    expire,
    files,
    fill,
    later,
    on_disk,
    run,
)
from trace_platform_tests.processes import COMMAND, eventually
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    NOON,
    by_trace,
    fetched,
    payload,
    post,
    span,
    trace_id,
)


class Killed(BaseException):
    pass


def finish(lake):
    return list(run_tasks(lake, "all", SPANS, TaskOptions(thorough=True)))


def test_a_maintainer_killed_at_each_step_leaves_a_sound_table(configure, connect, tmp_path):
    for step in itertools.count():
        configure(lake_url=tmp_path / str(step))
        lake = connect(clock=later(days=3), **NO_GRACE).lake
        sent = fill(lake, 2) | fill(lake, 2, NOON + HOUR)
        steps = itertools.count()

        def dying(effect, steps=steps, step=step):
            def wrapped(*arguments):
                if next(steps) == step:
                    raise Killed
                result = effect(*arguments)
                if next(steps) == step:
                    raise Killed
                return result

            return wrapped

        with pytest.MonkeyPatch.context() as patch:
            for name in ("put", "put_if_absent", "delete"):
                patch.setattr(lake.store, name, dying(getattr(lake.store, name)))
            try:
                finish(lake)
                break
            except Killed:
                pass
        expire(lake, "readers")
        successor = connect(clock=later(days=3), **NO_GRACE).lake
        assert_holds(successor, sent)
        finish(successor)
        assert_holds(successor, sent)
        assert on_disk(successor) == {file.path for file in files(successor)}
        assert len(files(successor)) == 2
        for each in (lake, successor):
            each.database.close()
    assert step >= 12


def test_a_process_killed_as_it_commits_holds_its_lease_only_until_it_expires(on_s3, lake, proxy):
    sent = fill(lake)
    proxy.reset()
    proxy.inject(Fault("stall", method="PUT", key=f"{SPANS}/_delta_log", count=1))
    with subprocess.Popen([*COMMAND, "maintain", "compact"]) as process:
        try:
            eventually(lambda: any(r.kind == "put" for r in proxy.requests(r"\.parquet")))
        finally:
            process.kill()
    assert f":{process.pid}:" in run(lake, "compact").holder
    expire(lake, "leases")
    proxy.clear_faults()
    run(lake, "compact")
    assert len(files(lake)) == 1
    assert_holds(lake, sent)


@pytest.mark.parametrize("task", ["compact", "cluster", "retention"])
def test_one_paused_after_checking_its_lease_does_no_harm(connect, task):
    lake = connect(retention="1d").lake
    rival = connect(retention="1d", **NO_GRACE).lake
    sent, commit = fill(lake), lake.catalog.handle(SPANS).commit

    def paused(change):
        lake.catalog.handle(SPANS).commit = commit
        expire(lake, "leases")
        expire(lake, "readers")
        assert run(rival, task).status == run(rival, "vacuum").status == "done"
        if task == "retention":
            sent.clear()
        sent.update(fill(rival, 1, NOON + DAY))
        return commit(change)

    lake.catalog.handle(SPANS).commit = paused
    assert run(lake, task).status != "done"
    assert_holds(lake, sent)


def test_writers_readers_and_maintainers_run_at_once(on_s3, configure, connect, deployment):
    configure(pin_lifetime="24s", **NO_GRACE)
    servers = [deployment.serve(wait=False) for _ in range(4)]
    command = [sys.executable, "-m", f"{__package__}.maintainer"]
    maintainers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    for process in maintainers:
        deployment.enter_context(process)
        deployment.callback(process.kill)
    for server in servers:
        deployment.ready(server)
    acknowledged, done, stop = [], [], threading.Event()

    def write(server):
        while not stop.wait(0.3):
            trace = trace_id(random.random())
            spans = [span(trace, start=NOON + n * HOUR) for n in (0, 0, 1)]
            for _ in range(random.choice([1, 2])):
                assert post(server, spans).status_code == 200
            acknowledged.append((trace, by_trace(payload(spans))))

    def read(server):
        seen = []
        while not stop.wait(0.2):
            for trace, spans in acknowledged[-1:]:
                eventually(lambda t=trace: server.get(f"/v1/traces/{t}").status_code != 404)
                seen.append((trace, spans))
                for each, expected in (seen[-1], random.choice(seen)):
                    assert fetched(server, each) == expected
        assert seen

    def enough():
        merges = done.count("compact\n") + done.count("cluster\n")
        return merges >= 4 and done.count("vacuum\n") >= 2

    with ThreadPoolExecutor(6) as pool:
        work = [pool.submit(write, server) for server in servers[:2]]
        work += [pool.submit(read, server) for server in servers[2:]]
        work += [pool.submit(done.extend, process.stdout) for process in maintainers]
        try:
            eventually(lambda: enough() or any(each.done() for each in work), 200)
            assert [process.poll() for process in maintainers] == [None, None]
        finally:
            stop.set()
            for process in maintainers:
                process.kill()
        for each in work:
            each.result()

    lake = connect().lake  # Any earlier, and its pins would have held vacuum back.
    expire(lake, "leases")
    run(lake, "compact")
    assert_holds(lake, {trace: spans[trace] for trace, spans in acknowledged})
    for server in servers:
        origins = re.findall(
            r'refreshes_total\{origin="(\w+)"\} [1-9]', server.get("/metrics").text
        )
        assert "background" in origins
        assert "request" not in origins
