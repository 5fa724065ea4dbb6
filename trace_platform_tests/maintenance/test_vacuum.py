import os
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from deltalake import DeltaTable

from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.maintenance.safety import vacuum_hazards
from trace_platform.postgres import pins
from trace_platform.settings import load_settings
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.parquet import writer
from trace_platform.storage.store import MissingObjectError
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


@pytest.fixture
def lake(connect):
    return connect(**NO_GRACE).lake


def live(lake):
    return {file.path for file in files(lake)}


def test_removed_files_stay_for_the_grace_and_then_go(connect):
    ahead = {"hours": 0}
    lake = connect(clock=lambda: later(**ahead)()).lake
    sent = fill(lake)
    run(lake, "compact")
    ahead["hours"] = 23
    report = run(lake, "vacuum")
    assert (report.status, report.details["held_back_by"]) == ("nothing_to_do", ["the grace of 1d"])
    ahead["hours"] = 25
    assert run(lake, "vacuum", dry_run=True).details["files_deleted"] == 5
    assert len(on_disk(lake)) == 6

    assert run(lake, "vacuum").details["files_deleted"] == 5

    assert on_disk(lake) == live(lake)
    assert_holds(lake, sent)
    with lake.database.connection() as connection:
        assert {p for (p,) in connection.execute("SELECT path FROM bounded_files")} == live(lake)


def test_the_grace_runs_from_a_files_removal_however_old_the_file(connect):
    lake = connect().lake
    fill(lake)
    for path in Path(lake.store.url, SPANS).rglob("*"):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    run(lake, "compact")
    run(lake, "checkpoint")
    assert run(lake, "vacuum").status == "nothing_to_do"


@pytest.mark.parametrize("pins_honoured", [True, False])
def test_a_pinned_reader_survives_only_because_of_its_pin(
    lake, connect, monkeypatch, pins_honoured
):
    fill(lake)
    reader = connect().lake
    query = ExitStack()
    query.enter_context(reader.catalog.reading())
    old = reader.catalog.snapshot(SPANS)
    if not pins_honoured:
        monkeypatch.setattr(
            pins, "raise_oldest_kept_version", lambda database, table, wanted, dry_run: wanted
        )
    run(lake, "compact")
    # The reader moves on, but a long query still holds the old snapshot.
    reader.catalog.handle(SPANS).refresh("background")
    reader.catalog.heartbeat()
    run(lake, "checkpoint")
    run(lake, "vacuum")
    if not pins_honoured:
        with pytest.raises(MissingObjectError):
            reader.scanner.scan(old)
        return
    assert len(reader.scanner.scan(old)) == 15
    details = run(lake, "vacuum").details
    assert details["files_held_back"] == 5
    assert details["held_back_by"] == [f"command {reader.pins.reader_id} at version 5"]
    query.close()
    reader.catalog.heartbeat()
    assert run(lake, "vacuum").details["files_deleted"] == 5


def test_a_pin_spares_later_files_whose_tombstones_a_checkpoint_dropped(connect):
    ahead = {"days": -10}
    lake = connect(clock=lambda: later(**ahead)(), **NO_GRACE).lake
    fill(lake, 1)
    connect()
    fill(lake)
    run(lake, "compact")
    run(lake, "checkpoint")
    checkpoint = lake.catalog.handle(SPANS).log.last_checkpoint()
    assert not any("remove" in action for action in checkpoint.read(lake.store, ["remove"]))
    ahead["days"] = 10
    run(lake, "checkpoint")
    assert run(lake, "vacuum").status == "nothing_to_do"


def test_a_dead_servers_pin_expires(lake, deployment):
    fill(lake)
    server = deployment.serve()
    server.process.kill()
    server.process.wait()
    run(lake, "compact")
    assert run(lake, "vacuum").status == "nothing_to_do"
    expire(lake, "readers")
    assert run(lake, "vacuum").details["files_deleted"] == 5
    assert [reader.id for reader in pins.live_readers(lake.database)] == [lake.pins.reader_id]


def test_a_file_uploaded_but_not_yet_committed_survives(lake):
    fill(lake, 1)
    staged = writer.write(
        lake.store,
        lake.catalog.handle(SPANS).table,
        lake.scanner.scan(lake.catalog.snapshot(SPANS)),
    )
    assert run(lake, "vacuum").status == "nothing_to_do"
    assert (
        len(
            lake.scanner.scan(
                lake.catalog.handle(SPANS).commit(CommitRequest(operation="WRITE", add=staged))
            )
        )
        == 6
    )


def test_old_orphans_go_and_what_is_not_ours_stays(connect):
    lake = connect(clock=later(hours=3), **NO_GRACE).lake
    sent = fill(lake)
    ours = [
        f"{SPANS}/partition_date=2025-03-10/a.parquet",
        f"{SPANS}/_delta_log/.b.tmp",
        "_probes/c",
    ]
    theirs = [f"{SPANS}/README.txt", f"{SPANS}/_backup/d.parquet", "e.parquet"]
    for key in ours + theirs:
        lake.store.put(key, b"x")
    assert run(lake, "vacuum").details["orphans"] == 3
    assert [key for key in ours + theirs if lake.store.find(key)] == theirs
    assert_holds(lake, sent)


def test_files_that_another_tool_restored_stay(lake):
    sent = fill(lake)
    run(lake, "compact")
    DeltaTable(f"{lake.store.url}/{SPANS}").restore(5)
    assert run(lake, "vacuum").details["files_deleted"] == 1
    assert_holds(lake, sent)


def test_a_short_grace_is_refused_unless_called_unsafe(connect):
    assert not vacuum_hazards(load_settings())
    assert vacuum_hazards(load_settings(**NO_GRACE))
    with pytest.raises(InvalidInputError, match="59m, below the safe minimum of 1h"):
        run(connect(vacuum_grace="59m").lake, "vacuum")


def test_nothing_is_deleted_without_postgres(connect, own_postgres):
    lake = connect(postgres_url=own_postgres.url, **NO_GRACE).lake
    fill(lake)
    run(lake, "compact")
    with pytest.raises(UnavailableError, match="Postgres"):
        run(lake, "vacuum", progress=lambda step: own_postgres.stop())
    assert len(on_disk(lake)) == 6
