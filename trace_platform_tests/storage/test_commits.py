from concurrent.futures import ThreadPoolExecutor

import deltalake
import pytest

from trace_platform import times
from trace_platform.bench.proxy import Fault
from trace_platform.errors import UnavailableError
from trace_platform.postgres import pins, state
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.delta import handle
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import ingest, span, trace_id

SPANS = "trace_spans"


def test_concurrent_writers_lose_nothing_and_the_epoch_only_rises(on_s3, connect):
    lakes = [connect().lake for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda lake: [ingest(lake, [span(trace_id(1))]) for _ in range(10)], lakes))
    lake = connect().lake
    snapshot = lake.catalog.snapshot(SPANS)
    assert snapshot.file_count == 40
    assert len(find_trace(lake.catalog, lake.spans, trace_id(1)).spans) == 40
    before = state.table_states(lake.database)[snapshot.table_id]
    assert before.delta_version == snapshot.version
    for version in (snapshot.version, 3):
        state.advance(lake.database, snapshot.table_id, SPANS, version)
    assert state.table_states(lake.database)[snapshot.table_id] == before


def test_processes_that_start_together_make_one_schema_and_one_table(connect):
    with ThreadPoolExecutor(4) as pool:
        lakes = list(pool.map(lambda _: connect().lake, range(4)))
    assert len({lake.catalog.snapshot(SPANS).table_id for lake in lakes}) == 1
    assert all(lake.database.pending_migrations() == [] for lake in lakes)


def test_an_append_is_two_puts_however_old_the_table(on_s3, lake, proxy):
    for _ in range(20):
        proxy.reset()
        ingest(lake, [span(trace_id(1))])
        assert [request.kind for request in proxy.requests()] == ["put", "put"]


def test_a_commit_whose_answer_was_lost_is_not_made_twice(on_s3, lake, proxy):
    proxy.inject(Fault("drop_answer", "PUT", "_delta_log", count=1))
    try:
        ingest(lake, [span(trace_id(1))])
    except UnavailableError:
        lake.catalog.handle(SPANS).refresh("background")
    assert (lake.catalog.snapshot(SPANS).version, lake.catalog.snapshot(SPANS).row_count) == (1, 1)


def test_a_replace_keeps_a_rivals_append_and_fails_after_a_rivals_replace(lake, connect):
    ingest(lake, [span(trace_id(1))])
    rival, late = connect().lake, connect().lake
    removal = CommitRequest(operation="DELETE", remove=list(lake.catalog.snapshot(SPANS).files()))
    ingest(rival, [span(trace_id(2))])
    assert lake.catalog.handle(SPANS).commit(removal).row_count == 1
    with pytest.raises(CommitConflictError):
        late.catalog.handle(SPANS).commit(removal)


def test_a_writer_that_slept_through_log_cleanup_does_not_commit_into_the_gap(
    lake, connect, monkeypatch
):
    other = connect().lake
    for n in range(3):
        ingest(other, [span(trace_id(n))])
    deltalake.DeltaTable(f"{lake.store.url}/{SPANS}").create_checkpoint()
    lake.store.delete([lake.catalog.handle(SPANS).log.key(version) for version in range(3)])
    elapsed = times.elapsed
    monkeypatch.setattr(times, "elapsed", lambda: elapsed() + handle.TRUSTED_SECONDS + 1)
    ingest(lake, [span(trace_id(3))])
    assert connect().lake.catalog.snapshot(SPANS).row_count == 4


def test_a_pin_stays_at_the_oldest_snapshot_that_is_being_read(lake):
    def pinned():
        lake.catalog.heartbeat()
        return {reader.id: reader.pins for reader in pins.live_readers(lake.database)}[
            lake.pins.reader_id
        ][SPANS]

    ingest(lake, [span(trace_id(1))])
    with lake.catalog.reading():
        held = lake.catalog.snapshot(SPANS)
        ingest(lake, [span(trace_id(2))])
        assert (
            pinned()
            == held.version
            == pins.raise_oldest_kept_version(lake.database, held.table_id, 2)
            == 1
        )
    assert pinned() == 2


def test_a_server_follows_the_log_itself_while_postgres_is_down(connect, configure, own_postgres):
    configure(postgres_url=own_postgres.url, poll_interval="100ms")
    writer, server = connect().lake, connect("server").lake
    own_postgres.stop()
    writer.catalog.handle(SPANS).commit(CommitRequest(operation="WRITE", transactions={"mark": 1}))
    eventually(lambda: server.catalog.snapshot(SPANS).transactions.get("mark"))
    own_postgres.start()
