"""Today's code beside the last release's, on one lake and one Postgres."""

import ast
import importlib
import json
import re
import shutil
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from trace_platform import times
from trace_platform.errors import ConflictError
from trace_platform.local.demo import samples
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.orchestration.assembly import build_definitions
from trace_platform.orchestration.resources import Watcher
from trace_platform.settings import load_settings
from trace_platform.tables import TABLES
from trace_platform.workloads.traffic.generator import Traffic
from trace_platform_tests.compatibility.released import released_code
from trace_platform_tests.compatibility.stored import narrowed, questions
from trace_platform_tests.orchestration.conftest import Daemon
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import DAY, HOUR, by_trace, fetched, payload, post, span, trace_id

MIDNIGHT = times.micros(times.now()) * 1000 // DAY * DAY - DAY
OF_SPANS = [target for target in questions(MIDNIGHT) if "start=" in target]
WINDOW = OF_SPANS[0][OF_SPANS[0].index("&start=") :]
OF_SPANS += [f"/v1/traces?where=tier%3Dgold{WINDOW}", f"/v1/stats/genai?group_by=model{WINDOW}"]
NO_GRACE = {"TRACE_PLATFORM_VACUUM_GRACE": "0", "TRACE_PLATFORM_UNSAFE_VACUUM": "true"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with released_code(tmp_path_factory.mktemp("release")) as running:
        yield running


def rows_of(client, target):
    """An answer, without the members that say how it was worked out."""
    # The last digits of a sum depend on the order in which files were added up.
    answer = client.get(target).raise_for_status().json(parse_float=lambda x: f"{float(x):.11g}")
    rows = {name: rows for name, rows in answer.items() if isinstance(rows, list) and rows}
    assert rows, (target, answer)
    return rows


def maintain(client):
    list(run_tasks(client.platform.lake, "all", options=TaskOptions(thorough=True)))


def call(number):
    """The new release counts it as an edge by itself, and the old one only with its answer."""
    attributes = {"server.address": "stock", "tier": "gold"}
    return span(trace_id(number), id=1, kind=3, start=MIDNIGHT + HOUR, attributes=attributes)


def answer(number):
    return span(trace_id(number), id=2, parent=1, kind=2, service="stock", start=MIDNIGHT + HOUR)


class Rollout:
    """Holds each server on the shared lake to one of its own release that has a lake to itself."""

    def __init__(self, old_alone, new_alone):
        self.old_alone, self.new_alone, self._sent = old_alone, new_alone, []

    def send(self, client, spans):
        self._sent.append(payload(spans))
        for each in (client, self.old_alone, self.new_alone):
            post(each, spans).raise_for_status()

    def assert_right(self, *, old=None, new=None):
        traces = by_trace(*dict.fromkeys(self._sent))
        for client, alone in ((old, self.old_alone), (new, self.new_alone)):
            if client:
                self._await_commits(client)
                for target in OF_SPANS:
                    assert rows_of(client, target) == rows_of(alone, target), target
                for trace in list(traces)[-6:]:
                    assert fetched(client, trace) == {trace: traces[trace]}

    def _await_commits(self, client):
        """It hears of other processes' commits a moment later."""
        lake = Path(load_settings().lake)

        def behind():
            for table in client.get("/v1/tables").json()["tables"]:
                commits = (lake / table["name"] / "_delta_log").glob("*.json")
                if table["version"] < max(int(each.stem) for each in commits):
                    yield table["name"]

        eventually(lambda: not list(behind()))


def test_a_rollout_and_its_rollback_give_no_wrong_answer(release, serve, tmp_path):
    def alone(name):
        return {"lake_url": str(tmp_path / name), "postgres_schema": f"test_{uuid.uuid4().hex}"}

    traffic = Traffic(1, genai_share=0.4)
    first, second, third = (
        traffic.request(MIDNIGHT - HOUR, MIDNIGHT + HOUR, traces=8) for _ in range(3)
    )
    with ExitStack() as stack, ExitStack() as old_server:
        variables = {f"TRACE_PLATFORM_{k.upper()}": v for k, v in alone("old").items()}
        rollout = Rollout(stack.enter_context(release.serving(**variables)), serve(**alone("new")))

        # What the old release wrote opens whole, and gives the same answers.
        old = old_server.enter_context(release.serving())
        rollout.send(old, first)
        rollout.send(old, [call(1), call(2), call(3)])
        samples.save_ratings(old, [trace_id(1)])
        samples.save_scenarios(old)
        release.succeed("maintain", "all")
        rollout.assert_right(old=old)
        new = serve()
        for target in questions(MIDNIGHT):
            before, after = rows_of(old, target), rows_of(new, target)
            if "edges" in after:  # Calls that no span answered were missing.
                after["edges"] = [edge for edge in after["edges"] if _joins(edge, before["edges"])]
            assert narrowed(after, before) == before, target

        # Both take spans, one batch twice, while the old release does the maintenance.
        rollout.send(new, first)
        rollout.send(new, second)
        rollout.send(old, [answer(1)])
        score = {"id": "s", "trace_id": trace_id(1), "name": "good", "value": 1}
        new.post("/v1/scores", json={"scores": [score]}).raise_for_status()
        rollout.assert_right(old=old, new=new)
        release.succeed("maintain", "all", **NO_GRACE)
        rollout.assert_right(old=old, new=new)

        # The new release's maintenance brings the tables to its format, and late spans follow.
        maintain(new)
        rollout.assert_right(old=old, new=new)
        rollout.send(old, [answer(2)])
        rollout.send(old, third)
        rollout.assert_right(old=old, new=new)

        # The old release does what it safely can, and refuses to rewrite the new one's files.
        for command in (("maintain", "all"), ("rebuild",), ("delete", trace_id(3))):
            ended = release.run(*command, **NO_GRACE)
            assert ended.status == 1
            assert "has files of a newer writer profile" in ended.output
        rollout.assert_right(old=old, new=new)
        maintain(new)
        rollout.assert_right(old=old, new=new)
        assert [each["id"] for each in rows_of(new, "/v1/scores")["scores"]] == ["s"]

        # To go back for good, the derived tables are removed, and the old release makes them anew.
        old_server.close()
        for table in TABLES:
            if table.written_by == "derive":
                shutil.rmtree(tmp_path / "lake" / table.name)
        release.succeed("rebuild")
        old = old_server.enter_context(release.serving())
        rollout.send(old, [answer(3)])
        release.succeed("maintain", "all")
        rollout.assert_right(old=old, new=serve())


def _joins(edge, others):
    return any((edge["source"], edge["target"]) == (o["source"], o["target"]) for o in others)


def test_what_the_old_release_deletes_leaves_the_index_at_the_next_maintenance(
    release, client, tmp_path
):
    """It can delete or expire whole files of the new release, but knows nothing of the index."""
    days = {"deleted": MIDNIGHT - HOUR, "expired": MIDNIGHT - 9 * DAY, "kept": MIDNIGHT + HOUR}
    for user, start in days.items():
        for _ in range(2):
            post(client, [span(trace_id(user), start=start, attributes={"user": user})])
    maintain(client)

    def indexed():
        rows = pl.read_delta(str(tmp_path / "lake" / "attribute_index"))
        return set(rows.filter(key="user")["value"])

    def values():
        found = client.get("/v1/attribute-values?key=user&start=now-30d").json()["values"]
        return {each["value"] for each in found}

    assert indexed() == values() == {*days}
    release.run("delete", trace_id("deleted"))
    release.run("maintain", "retention", TRACE_PLATFORM_RETENTION="7d")
    eventually(lambda: values() == {"kept"})
    stats = rows_of(client, "/v1/stats/spans?start=now-30d")
    assert [row["count"] for row in stats["rows"]] == [2]
    maintain(client)
    assert indexed() == {"kept"}


def test_history_is_sealed_only_once_the_old_release_has_stopped_and_then_shuts_it_out(
    release, serve, tmp_path
):
    """It would show the kept traces as all the traffic, and derive the sealed dates again."""
    start = MIDNIGHT - 9 * DAY
    spans = [span(trace_id(failed), start=start, error=failed) for failed in (True, False)]
    (traces := tmp_path / "traces.otlp").write_bytes(payload(spans))
    release.succeed("ingest", traces)
    release.succeed("maintain", "all")  # So that the new release opens its checkpoints.
    new = serve(retention="5d", keep=[{"query": "{ status = error }", "for": "90d"}])

    def count(client):
        return rows_of(client, "/v1/stats/spans?start=now-30d")["rows"][0]["count"]

    with release.serving() as old:
        with pytest.raises(ConflictError, match="older release"):
            maintain(new)
        assert count(old) == 2
    maintain(new)
    assert new.get(f"/v1/traces/{trace_id(False)}").status_code == 404
    for command in (("serve", "--port", 0, "--grpc-port", 0), ("maintain", "all"), ("rebuild",)):
        ended = release.run(*command, TRACE_PLATFORM_RETENTION="5d")
        assert ended.status == 1
        assert "this release knows only version 1. Upgrade trace-platform." in ended.output
    assert new.get(f"/v1/traces/{trace_id(True)}").status_code == 200
    assert count(new) == 2
    history = pl.read_delta(str(tmp_path / "lake" / "span_metrics"))
    assert history.filter(grain="hour/total")["count"].sum() == 2


def test_dagsters_history_and_cursors_survive_the_upgrade(release, configure, connect, tmp_path):
    (home := tmp_path / "dagster").mkdir()
    shutil.copy(release.folder / "dagster.yaml", home)
    (traces := tmp_path / "traces.otlp").write_bytes(payload([call(1), answer(1)]))
    release.succeed("ingest", traces)
    cursor = release.succeed("dagster", DAGSTER_HOME=str(home)).splitlines()[-1]
    assert "trace_spans" in json.loads(cursor)

    connect()
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        closing(Watcher(load_settings())) as watcher,
    ):
        repository = build_definitions(watcher).get_repository_def()
        [run] = instance.get_runs()
        assert run.is_success
        assert repository.has_job(run.job_name)
        known = set(instance.get_asset_keys())
        assert dg.AssetKey("trace_spans") in known <= repository.asset_graph.get_all_asset_keys()

        daemon = Daemon(build_definitions(watcher), instance)
        daemon._cursors["new_versions"] = cursor
        daemon.sense("new_versions")
        assert daemon.run("derive").success
        events = daemon.events("span_metrics")
        assert events[0].partition is None  # The old release's, which had no dates.
        assert events[-1].partition is not None
        assert len(instance.get_runs()) == 2


def test_every_name_that_the_release_told_users_to_import_is_still_there(release):
    places = ("*.yaml", "deploy/**/*.yaml", "pyproject.toml", "README.md", "docs/*.md")
    text = "\n".join(file.read_text() for p in places for file in release.folder.glob(p))
    forms = (
        r"module(?:_name)?(?::| =) \"?(trace_platform[\w.]*)\"?(?:\s+class: (\w+))?",
        r"from (trace_platform[\w.]*) import (\w+)",
        r"(trace_platform\.[\w.]+):(\w+)",
    )
    named = {pair for form in forms for pair in re.findall(form, text)}
    assert ("trace_platform.orchestration.storage", "PostgresStorage") in named
    errors = ast.parse((release.folder / "trace_platform" / "errors.py").read_text()).body
    named |= {("trace_platform.errors", e.name) for e in errors if isinstance(e, ast.ClassDef)}
    named.add(("trace_platform", "IncompleteAnswerWarning"))
    for module, name in named:
        if module == "trace_platform.definitions":  # Importing it would open a lake.
            source = Path(importlib.util.find_spec(module).origin).read_text()
            assert re.search(f"^{name or 'defs'} = ", source, re.MULTILINE)
        else:
            assert hasattr(importlib.import_module(module), name or "__name__"), (module, name)
