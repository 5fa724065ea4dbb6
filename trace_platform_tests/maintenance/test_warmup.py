import time
from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import pytest

from trace_platform.bench.proxy.faults import Fault
from trace_platform.errors import NotFoundError
from trace_platform.maintenance.footer_preload import warm
from trace_platform.maintenance.tasks import warmup
from trace_platform.postgres import pins, warmups
from trace_platform.storage.delta.snapshot import Partition
from trace_platform_tests.maintenance.lakes import SPANS, files, fill, run
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import DAY, HOUR, NOON, fetched


def cached_hours(lake):
    warm_files = (file for file in files(lake) if file.key in lake.scanner.footer_cache)
    return sorted((file.min_max["start_time"][0] * 1000 - NOON) // HOUR for file in warm_files)


def test_a_new_servers_first_lookup_is_one_get(on_s3, lake, serve, proxy):
    sent = fill(lake)
    run(lake, "compact")
    client = serve(ready_after_warmup=True)
    eventually(lambda: client.get("/readyz").is_success)
    proxy.reset()
    trace = next(iter(sent))
    assert fetched(client, trace) == {trace: sent[trace]}
    assert [request.kind for request in proxy.requests(r"\.parquet")] == ["get_range"]


def test_a_stalled_store_keeps_a_server_down_only_if_asked(on_s3, lake, serve, proxy):
    fill(lake, 1)
    proxy.inject(Fault("stall", key=r"\.parquet"))
    assert serve().get("/readyz").status_code == 200
    waiting = serve(ready_after_warmup=True)
    assert waiting.get("/readyz").status_code == 503
    report = warm(serve(warmup_timeout="100ms").platform.lake)
    assert (report.stopped_by, report.files_warmed) == ("time", 0)
    proxy.clear_faults()
    eventually(lambda: waiting.get("/readyz").is_success)


def test_a_table_that_goes_while_a_server_starts_does_not_end_its_warming(lake, serve, monkeypatch):
    fill(lake, 3)
    with monkeypatch.context() as patch:
        patch.setattr(warmup, "hooks_of", Mock(side_effect=NotFoundError("It was dropped.")))
        server = serve(ready_after_warmup=True)
        eventually(lambda: server.service.warmer.ready)
    server.platform.lake.scanner.footer_cache.clear()
    assert run(lake, "warmup").details["files_warmed"] == 3


def test_the_task_warms_every_live_server(lake, serve):
    fill(lake, 3)
    servers = [serve(ready_after_warmup=True) for _ in range(2)]
    for server in servers:
        eventually(lambda server=server: server.service.warmer.ready)
        server.platform.lake.scanner.footer_cache.clear()

    report = run(lake, "warmup")

    expected = {"servers": 2, "files_tried": 6, "files_warmed": 6, "errors": 0, "problems": []}
    assert expected.items() <= report.details.items()
    assert [cached_hours(server.platform.lake) for server in servers] == [[0, 0, 0]] * 2
    assert run(lake, "warmup").status == "nothing_to_do"


def test_a_killed_server_is_named_and_waited_for_only_once(lake, monkeypatch):
    monkeypatch.setattr(warmup, "_SILENCE", timedelta(milliseconds=300))
    fill(lake, 1)
    pins.heartbeat(lake.database, "killed", "server", {}, lake.settings.pin_lifetime)
    reports = Mock(wraps=warmups.reports)
    monkeypatch.setattr(warmups, "reports", reports)
    assert run(lake, "warmup").details["problems"] == ["killed: no answer"]
    assert reports.call_count <= 8
    reports.reset_mock()
    assert run(lake, "warmup").details["problems"] == ["killed: no answer"]
    assert reports.call_count == 1


def test_a_server_that_warms_slowly_is_waited_for(lake, serve, monkeypatch):
    def slowly(*arguments, **options):
        time.sleep(1.3)
        return warm(*arguments, **options)

    fill(lake, 1)
    monkeypatch.setattr(warmup, "_SILENCE", timedelta(seconds=1.2))
    monkeypatch.setattr(warmup, "_ACKNOWLEDGE_SECONDS", 0)
    monkeypatch.setattr(warmup, "warm", slowly)
    serve()
    assert {"servers": 1, "problems": []}.items() <= run(lake, "warmup").details.items()


@pytest.mark.parametrize(
    ("caps", "hours", "stopped_by"),
    [
        ({}, [0, 1, 2, 3], None),
        ({"warmup_window": "90m"}, [2, 3], None),
        ({"warmup_window": "0"}, [], None),
        ({"warmup_files": 3}, [1, 2, 3], "files"),
        ({"warmup_size": "8KiB"}, [3], "size"),
    ],
)
def test_the_newest_files_are_warmed_within_the_caps(lake, connect, caps, hours, stopped_by):
    for hour in (2, -48, 0, 3, 1):
        fill(lake, 1, NOON + hour * HOUR)
    cold = connect(**caps).lake
    assert warm(cold).stopped_by == stopped_by
    assert cached_hours(cold) == hours


def test_a_partition_of_100_000_files_stops_at_the_caps_and_errors_are_counted(connect):
    lake = connect(warmup_files=50).lake
    fill(lake, 1)
    [real], handle = files(lake), lake.catalog.handle(SPANS)
    absent = {str(n): replace(real, path=str(n), key=f"{SPANS}/{n}") for n in range(100_000)}
    handle._install(replace(handle.snapshot, partitions={NOON // DAY: Partition(absent, 0)}))
    report = warm(lake)
    assert (report.files_tried, report.errors, report.stopped_by) == (50, 50, "files")
    assert "is not in the object store" in report.first_error
