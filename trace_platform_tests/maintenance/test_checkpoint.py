import polars as pl

from trace_platform.maintenance.runner import needs
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform_tests.maintenance.lakes import SPANS, assert_holds, files, fill, later, run


def logged(lake):
    keys = (entry.key for entry in lake.store.list(lake.catalog.handle(SPANS).log.folder))
    return sorted(int(key[-25:-5]) for key in keys if key.endswith(".json"))


def facts(lake):
    return {
        (f.path, f.version, f.profile_version, f.tail_bytes, f.rewrites, f.rows)
        for f in files(lake)
    }


def test_a_checkpoint_keeps_our_tags_and_transactions(configure, connect, tmp_path):
    configure(lake_url=tmp_path / "a lake é#1")
    lake = connect().lake
    fill(lake)
    run(lake, "compact")
    fill(lake, 1)
    lake.catalog.handle(SPANS).commit(CommitRequest(operation="TEST", transactions={"mark": 2**55}))
    assert run(lake, "checkpoint").details["checkpoint_version"] == 8
    assert run(lake, "checkpoint").status == "nothing_to_do"
    fresh = connect().lake
    assert facts(fresh) == facts(lake)
    assert fresh.catalog.snapshot(SPANS).transactions == {"mark": 2**55}


def test_a_cold_start_does_not_grow_with_past_commits(on_s3, connect, proxy):
    lake, requests = connect().lake, []
    for commits in (2, 20):
        fill(lake, commits)
        run(lake, "checkpoint")
        proxy.reset()
        connect()
        requests.append(len(proxy.requests(f"{SPANS}/_delta_log")))
    assert 0 < requests[0] == requests[1]


def test_a_scheduled_run_waits_for_enough_commits(connect):
    lake = connect(checkpoint_commits=4).lake
    fill(lake, 3)
    assert not needs(lake, "checkpoint", SPANS)
    fill(lake, 1)
    assert needs(lake, "checkpoint", SPANS)


def test_the_log_is_cleaned_when_old_but_never_under_a_pin(connect):
    ahead = {"days": 0}
    lake = connect(clock=lambda: later(**ahead)()).lake
    sent = fill(lake, 3)
    run(lake, "checkpoint")
    sent |= fill(lake, 1, start=10**18)
    reader = connect().lake
    sent |= fill(lake, 2, start=15 * 10**17)
    run(lake, "checkpoint")
    assert logged(lake)[0] == 0

    ahead["days"] = 3
    run(lake, "checkpoint")
    assert logged(lake) == [3, 4, 5, 6]

    reader.catalog.handle(SPANS).refresh("background")
    reader.catalog.heartbeat()
    run(lake, "checkpoint")
    assert logged(lake) == [6]
    assert_holds(connect().lake, sent)
    assert len(pl.scan_delta(f"{lake.store.url}/{SPANS}").select("trace_id").collect()) == 18


def test_the_tables_own_retentions_are_raised_to_cover_a_long_grace(lake, connect):
    sent = fill(lake, 1)
    run(lake, "checkpoint")
    patient = connect(vacuum_grace="10d").lake
    run(patient, "checkpoint")
    properties = connect().lake.catalog.snapshot(SPANS).properties
    assert properties["delta.deletedFileRetentionDuration"] == "interval 10 days"
    assert properties["delta.logRetentionDuration"] == "interval 10 days"
    assert run(patient, "checkpoint").status == "nothing_to_do"
    assert_holds(patient, sent)
