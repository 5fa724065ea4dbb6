import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from trace_platform.errors import UnavailableError
from trace_platform.ingest import group_commit
from trace_platform.ingest.decode import decode
from trace_platform.postgres import commit_queue, leases
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform_tests.spans import payload, span, trace_id

SPANS = "trace_spans"
SCOPE = leases.LeaseScope(SPANS, "commit")


def append(lake, name):
    lake.appender.append(decode([payload([span(trace_id(name))])]).spans)


def stored(lake):
    rows = lake.scanner.scan(lake.catalog.handle(SPANS).refresh("commit"), columns=["trace_id"])
    return sorted(rows["trace_id"].to_pylist())


@pytest.fixture
def loser(connect, lake):
    """A writer whose snapshot is behind, so that its next append goes through the queue."""
    behind = connect().lake
    append(lake, "first")
    return behind


def test_a_writer_that_is_alone_uses_no_queue(lake, monkeypatch):
    monkeypatch.delattr(commit_queue, "enqueue")
    for number in range(3):
        append(lake, number)
    assert len(stored(lake)) == 3


def test_a_writer_that_has_lost_no_race_joins_those_that_wait(lake):
    waiting = commit_queue.enqueue(lake.database, lake.catalog.snapshot(SPANS).table_id, [])
    append(lake, "first")
    version = commit_queue.status(lake.database, waiting, SCOPE).version
    assert version is not None
    assert len(stored(lake)) == 1


def test_a_writer_that_gives_way_reads_only_the_commit_that_beat_it(loser, lake):
    behind = loser.catalog.handle(SPANS)
    version = behind.snapshot.version
    for number in range(5):
        append(lake, number)
    with pytest.raises(CommitConflictError):
        behind.commit(CommitRequest(operation="TEST", transactions={"mark": 1}, gives_way=True))
    assert behind.snapshot.version == version + 1
    assert lake.catalog.handle(SPANS).refresh("commit").version == version + 6


def test_racing_writers_share_commits_and_let_others_in(on_s3, connect, proxy):
    lakes = [connect().lake for _ in range(6)]
    outsider, finished = connect().lake.catalog.handle(SPANS), threading.Event()
    proxy.set_latency(0.03)

    def write(number):
        lake, names = lakes[number], []
        while len(names) < 5 or not finished.is_set():
            names.append(f"{number}/{len(names)}")
            before = {file.path for file in lake.catalog.snapshot(SPANS).files()}
            append(lake, names[-1])
            new = [f for f in lake.catalog.snapshot(SPANS).files() if f.path not in before]
            assert trace_id(names[-1]) in [file.min_max["trace_id"][0] for file in new]
        return names

    with ThreadPoolExecutor(len(lakes)) as pool:
        sent = pool.map(write, range(len(lakes)))
        try:
            for number in range(3):
                outsider.commit(CommitRequest(operation="TEST", transactions={"mark": number}))
        finally:
            finished.set()
        names = [name for some in sent for name in some]
    proxy.set_latency(0)
    assert stored(lakes[0]) == sorted(map(trace_id, names))
    assert lakes[0].catalog.snapshot(SPANS).version < len(names)


@pytest.mark.parametrize("committed", [False, True])
def test_a_sender_whose_committer_dies_is_told_to_retry(loser, lake, monkeypatch, committed):
    def die(self, entries):
        if committed:
            commit(self, entries)
        self._stopping.set()

    commit = group_commit._Committer._commit
    with monkeypatch.context() as patch:
        patch.setattr(group_commit._Committer, "_commit", die)
        patch.setattr(commit_queue, "settle", lambda *_: None)
        with pytest.raises(UnavailableError, match="stopped answering"):
            append(loser, "lost")
    append(loser, "next")
    names = ["first", "next", "lost"] if committed else ["first", "next"]
    assert stored(lake) == sorted(map(trace_id, names))


def test_a_paused_committers_lease_passes_to_a_sender(loser, lake):
    leases.acquire(lake.database, SCOPE, "commit", "paused", timedelta(seconds=0.3))
    append(loser, "second")
    assert len(stored(lake)) == 2


def test_a_sender_whose_entry_is_never_taken_is_told_to_retry(loser, lake, monkeypatch):
    monkeypatch.setattr(commit_queue, "LONGEST_WAIT", timedelta(seconds=0.1))
    lease, _ = leases.acquire(lake.database, SCOPE, "commit", "stuck", timedelta(minutes=5))
    with pytest.raises(UnavailableError, match="stopped answering"):
        append(loser, "second")
    assert commit_queue.take(lake.database, lake.catalog.snapshot(SPANS).table_id, lease) == []
    assert len(stored(lake)) == 1


def test_an_entry_is_remembered_for_as_long_as_its_sender_may_wait(lake):
    def age(by):
        with database.connection() as connection:
            connection.execute("UPDATE commit_queue SET queued_at = queued_at - %s", [by])

    database, table_id = lake.database, lake.catalog.snapshot(SPANS).table_id
    lease, _ = leases.acquire(database, SCOPE, "commit", "slow", timedelta(minutes=5))
    entry = commit_queue.enqueue(database, table_id, [])
    age(commit_queue.LONGEST_WAIT * 0.8)
    assert commit_queue.has_waiting(database, table_id)

    commit_queue.settle(database, commit_queue.take(database, table_id, lease), 7, None)
    age(commit_queue.LONGEST_WAIT * 0.5)
    commit_queue.settle(database, [], 8, None)
    assert commit_queue.status(database, entry, SCOPE).version == 7

    age(commit_queue.LONGEST_WAIT)
    commit_queue.settle(database, [], 9, None)
    assert commit_queue.status(database, entry, SCOPE) is None


def test_a_committer_that_is_stuck_on_the_store_gives_way(loser, lake, monkeypatch):
    answers = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(group_commit, "_STUCK_SECONDS", 0.1)
        patch.setattr(group_commit, "LEASE_LIFETIME", timedelta(seconds=0.4))
        patch.setattr(group_commit._Committer, "_commit", lambda *_: answers.wait() and None)
        with pytest.raises(UnavailableError, match="stopped answering"):
            append(loser, "lost")
    append(loser, "next")
    answers.set()
    assert stored(lake) == sorted(map(trace_id, ["first", "next"]))


def test_a_file_that_waited_too_long_is_not_committed(loser, lake, monkeypatch):
    def enqueue_long_ago(database, table_id, files):
        entry = enqueue(database, table_id, files)
        with database.connection() as connection:
            connection.execute("UPDATE commit_queue SET queued_at = now() - interval '1 hour'")
        return entry

    enqueue = commit_queue.enqueue
    monkeypatch.setattr(commit_queue, "enqueue", enqueue_long_ago)
    with pytest.raises(UnavailableError, match="too long ago"):
        append(loser, "old")
    assert len(stored(lake)) == 1
