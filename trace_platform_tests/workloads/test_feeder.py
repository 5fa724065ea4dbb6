import threading
from datetime import timedelta

import pyarrow.compute as pc
import pytest

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.local.demo import feeder, samples
from trace_platform.local.demo.feeder import Feeder
from trace_platform.local.demo.home import demo_home, enter_demo


def test_the_samples_are_saved_once_and_refer_to_stored_traces(client, tmp_path):
    for _ in range(2):
        trace = Feeder(client, tmp_path / "progress").begin()
        assert client.get(f"/v1/traces/{trace}").is_success
    rows = client.get(f"/v1/datasets/{samples.DATASET}/preview?limit=100").json()["rows"]
    assert len(rows) == 30
    assert len(client.get(f"/v1/eval-scenarios/{samples.COLLECTION}").json()["scenarios"]) == 5
    assert client.get(f"/v1/traces/{rows[0]['trace_id']}").is_success


def test_history_comes_first_and_a_restart_fills_only_the_gap(client, tmp_path, monkeypatch):
    monkeypatch.setattr(feeder, "HISTORY", 20 * times.MINUTE)
    lake, first = client.platform.lake, times.parse_time("2025-03-10T12:00:00Z", times.now())
    for now in (first, first + timedelta(minutes=4)):
        Feeder(client, tmp_path / "progress", lambda now=now: now).catch_up(threading.Event())

    spans = lake.scanner.scan(
        lake.catalog.snapshot("trace_spans"), columns=["trace_id", "start_time"]
    )
    assert pc.count_distinct(spans["trace_id"]).as_py() == 24 * 30
    assert first - pc.min(spans["start_time"]).as_py() > timedelta(minutes=19)


def test_the_demo_leaves_out_the_users_lake_and_postgres_in_any_spelling(tmp_path):
    environment = {
        "TRACE_PLATFORM_LAKE_URL": "s3://theirs",
        "trace_platform_postgres_url": "postgresql://theirs",
        "trace_platform_home": str(tmp_path),
        "TRACE_PLATFORM_LOG_LEVEL": "debug",
    }
    removed = enter_demo(tmp_path, environment)
    assert environment == {
        "TRACE_PLATFORM_HOME": str(tmp_path / "demo"),
        "TRACE_PLATFORM_LOG_LEVEL": "debug",
    }
    assert len(removed) == 3
    assert demo_home(tmp_path / "demo") == tmp_path / "demo"


def test_the_demo_refuses_a_folder_that_holds_something_else(tmp_path):
    (tmp_path / "demo" / "lake").mkdir(parents=True)
    with pytest.raises(InvalidInputError, match="holds something else"):
        enter_demo(tmp_path, {})
