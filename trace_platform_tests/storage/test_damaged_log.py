"""A table opens whenever its log holds enough, and a checkpoint run mends the rest."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from trace_platform.errors import IncompatibleError
from trace_platform.maintenance.runner import needs
from trace_platform.storage.store import MissingObjectError
from trace_platform_tests.maintenance.lakes import SPANS, assert_holds, fill, run
from trace_platform_tests.spans import HOUR, NOON

POINTER, NEWEST = "_last_checkpoint", f"{2:020d}.checkpoint.parquet"


def cut(path):
    path.write_bytes(path.read_bytes()[:10])


DAMAGE = {
    "no pointer": lambda log: (log / POINTER).unlink(),
    "empty pointer": lambda log: (log / POINTER).write_bytes(b""),
    "torn pointer": lambda log: cut(log / POINTER),
    "pointer of another shape": lambda log: (log / POINTER).write_text("[null]"),
    "pointer past the log": lambda log: (log / POINTER).write_text('{"version": 99, "size": 1}'),
    "no checkpoint": lambda log: (log / NEWEST).unlink(),
    "empty checkpoint": lambda log: (log / NEWEST).write_bytes(b""),
    "torn checkpoint": lambda log: cut(log / NEWEST),
    "checkpoint without rows": lambda log: pq.write_table(
        pq.read_table(log / NEWEST).slice(0, 0), log / NEWEST
    ),
}


@pytest.fixture
def log(lake):
    return Path(lake.store.url, SPANS, "_delta_log")


def test_every_kind_of_damage_opens_and_is_mended(lake, log):
    sent = {}
    for hour in (0, 1):
        sent |= fill(lake, 1, start=NOON + hour * HOUR, traces=1)
        run(lake, "checkpoint")
    (log / f"{0:020d}.json").unlink()  # As cleanup would: only the older checkpoint helps now.
    whole = {path: path.read_bytes() for path in log.iterdir()}
    for name, damage in DAMAGE.items():
        for path, data in whole.items():
            path.write_bytes(data)
        damage(log)
        loaded = lake.catalog.handle(SPANS).log.load()
        assert (loaded.version, loaded.row_count) == (2, 2), name
        assert needs(lake, "checkpoint", SPANS) or name == "no pointer", name
        run(lake, "vacuum")
        run(lake, "checkpoint")
        assert lake.catalog.handle(SPANS).log.last_checkpoint().version == 2, name
        assert_holds(lake, sent)


def test_a_log_that_lacks_what_it_needs_names_it_and_is_not_created_anew(lake, log, connect):
    fill(lake, 2)
    run(lake, "checkpoint")
    cut(log / NEWEST)
    cut(log / f"{1:020d}.json")
    with pytest.raises(IncompatibleError, match=r"0001\.json is damaged"):
        connect()
    for commit in log.glob("*.json"):
        commit.unlink()
    with pytest.raises(MissingObjectError, match=r"0000\.json, and no readable checkpoint"):
        connect()
    assert not list(log.glob("*.json"))


def test_a_local_checkpoint_is_synced_before_it_and_then_its_pointer_appear(lake, log, monkeypatch):
    fill(lake, 2)
    synced, appeared, fsync, replace = set(), [], os.fsync, os.replace

    def noting_sync(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def noting_rename(source, target):
        appeared.append((target.name, source.stat().st_ino in synced))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", noting_sync)
    monkeypatch.setattr(os, "replace", noting_rename)
    run(lake, "checkpoint")
    assert appeared == [(NEWEST, True), (POINTER, True)]
    assert DeltaTable(log.parent).version() == 2
