import json

import pytest

from trace_platform.cli.commands.maintain import Task
from trace_platform.errors import NotFoundError
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.runner import TASKS
from trace_platform_tests.maintenance.lakes import SPANS, files, fill, on_disk, run
from trace_platform_tests.spans import DAY, NOON


def test_the_command_offers_every_task():
    assert set(Task) == {*TASKS, "all"}


def test_a_dry_run_of_everything_changes_nothing(lake, command):
    fill(lake)
    before = {(each.key, each.modified) for each in lake.store.list("")}
    assert "to do" in command("maintain", "all", "--dry-run", "--grace", "0")
    assert {(each.key, each.modified) for each in lake.store.list("")} == before


def test_a_held_lease_is_skipped_and_shown_in_the_status(lake, command):
    fill(lake)
    with hold(lake, "cluster", SPANS):
        [report] = command("maintain", "compact", "--table", SPANS, "--json")["tasks"]
        status, text = command("status", "--json"), command("status")
    assert (report["status"], report["holder"]) == ("skipped", f"cluster by {lake.pins.reader_id}")
    expected = {"name": SPANS, "version": 5, "epoch": 6, "files": 5, "rows": 15}
    assert expected.items() <= status["tables"][0].items()
    assert [(each["task"], each["owner"]) for each in status["leases"]] == [
        ("cluster", lake.pins.reader_id)
    ]
    assert [each["id"] for each in status["readers"]] == [lake.pins.reader_id]
    assert text.count(lake.pins.reader_id) == 2


def test_a_short_grace_needs_the_flag(lake, command, deployment):
    fill(lake)
    command("maintain", "compact")
    lake.catalog.handle(SPANS).refresh("background")
    lake.catalog.heartbeat()
    assert "--unsafe" in deployment.run("maintain", "vacuum", "--grace", "0", expect=1).stderr
    assert len(on_disk(lake)) == 6
    command("maintain", "vacuum", "--grace", "0", "--unsafe")
    assert len(on_disk(lake)) == 1


def test_derive_rebuilds_a_range_of_dates(lake, command):
    for days in range(3):
        fill(lake, 1, NOON + days * DAY)
    command("maintain", "derive")
    reports = command(
        "maintain", "derive", "--start", "2025-03-11", "--end", "2025-03-12", "--json"
    )
    assert {tuple(each["details"]["rebuilt_days"]) for each in reports["tasks"]} == {
        ("2025-03-11",)
    }


def test_delete_says_when_the_bytes_are_gone_and_rebuild_keeps_them_gone(lake, command):
    first, *_ = fill(lake)
    text = command("delete", first)
    assert "Erased 1 traces, 5 spans" in text
    assert "first vacuum after" in text
    assert command("rebuild", "--json")["derived_rows"]["trace_summaries"] == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["maintain", "tidy"],
        ["maintain", "compact", "--start", "2025-03-11"],
        ["maintain", "derive", "--start", "2025-03-11", "--end", "2025-03-11"],
        ["maintain", "vacuum", "--grace", "soon"],
        ["delete"],
        ["delete", "--attribute", "user.id"],
        ["delete", "abc", "--attribute", "a=b"],
    ],
)
def test_wrong_usage_exits_2(command, arguments):
    assert "Usage" in command(*arguments, expect=2)


def test_an_unknown_table_is_named(command):
    with pytest.raises(NotFoundError, match="no table 'spans'"):
        command("maintain", "all", "--table", "spans")


def test_a_damaged_table_keeps_no_other_from_its_upkeep(lake, deployment):
    fill(lake)
    run(lake, "derive", "trace_summaries")
    fill(lake, traces=6)
    lake.store.put(files(lake, "trace_summaries")[0].key, bytes(10_000))
    done = deployment.run("maintain", "all", "--json", expect=1)
    assert "trace_summaries" in done.stderr
    worked = {
        each["table"] for each in json.loads(done.stdout)["tasks"] if each["status"] == "done"
    }
    assert {"trace_spans", "span_metrics"} <= worked
