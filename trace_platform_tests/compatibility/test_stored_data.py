import json
import os
import tarfile
from datetime import datetime

import psycopg
import pytest
from deltalake import DeltaTable

from trace_platform.maintenance.erasure import records
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.maintenance.tasks.rebuild import rebuild
from trace_platform.postgres import gate
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables import TABLES
from trace_platform_tests.compatibility.stored import DELETED, FOLDER, SCHEMA, narrowed
from trace_platform_tests.spans import by_trace, fetched, metric, post, span, trace_id

ARCHIVES = sorted(FOLDER.glob("format_*.tar.gz"))


def without_corrections(answer, archive):
    """Format 1's release missed a trace that has a span of 1970, and calls that no one answered."""
    if archive.name == "format_1.tar.gz" and "traces" in answer:
        [found] = [trace for trace in answer["traces"] if trace["trace_id"] == trace_id("odd")]
        answer["traces"].remove(found)
    if archive.name == "format_1.tar.gz" and "edges" in answer:
        answer["edges"] = [edge for edge in answer["edges"] if edge["target_kind"] == "service"]
    return answer


def test_the_current_format_has_a_stored_lake():
    newest = max(table.format_version for table in TABLES)
    assert FOLDER / f"format_{newest}.tar.gz" in ARCHIVES


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_lake_opens_whole_and_can_be_maintained(archive, serve, postgres_url, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    with psycopg.connect(postgres_url) as connection:
        schema = os.environ["TRACE_PLATFORM_POSTGRES_SCHEMA"]
        connection.execute((tmp_path / "control.sql").read_text().replace(SCHEMA, schema))
    record = json.loads((tmp_path / "answers.json").read_text())
    client = serve(
        clock=lambda: datetime.fromisoformat(record["now"]), **record.get("settings", {})
    )
    lake = client.platform.lake

    def assert_whole():
        fallbacks = metric("lookups_total", outcome="fallback")
        for trace, spans in by_trace((tmp_path / "sent.otlp").read_bytes()).items():
            assert fetched(client, trace) == {trace: spans}
        assert metric("lookups_total", outcome="fallback") == fallbacks
        assert client.get(f"/v1/traces/{DELETED}").status_code == 404
        for target, answer in record["answers"].items():
            answer.pop("source", None)
            assert any(isinstance(rows, list) and rows for rows in answer.values()), answer
            given = without_corrections(client.get(target).json(), archive)
            assert narrowed(given, answer) == answer, target

    assert_whole()
    assert DELETED in {each for done in records.all_records(lake.store) for each in done.trace_ids}
    assert gate.baseline(lake.database) == {"lookup_warm": 1.0}
    post(client, [span(trace_id("new"))]).raise_for_status()
    list(run_tasks(lake, "all", options=TaskOptions(thorough=True)))
    assert_whole()
    rebuild(lake, TaskOptions())
    assert_whole()

    # Older scenarios have no column for their trace, and older lakes no table of scores.
    source = trace_id("new")
    [old, *_] = client.get("/v1/eval-scenarios").json()["collections"]
    url = f"/v1/eval-scenarios/{old['collection']}"
    client.put(url, json=[{"trace_id": source, "ask": "Why?"}]).raise_for_status()
    outside = DeltaTable(f"{lake.settings.lake}/eval_scenarios")
    assert "trace_id" in [field.name for field in outside.schema().fields]
    found = lake.scanner.scan(lake.catalog.snapshot("eval_scenarios"), OneOf("trace_id", [source]))
    assert found["trace_id"].to_pylist() == [source]
    assert len(client.get(url).json()["scenarios"]) == old["scenarios"] + 1
    scores = [{"trace_id": source, "name": "ok", "value": True}]
    assert client.post("/v1/scores", json={"scores": scores}).json()["saved"] == 1
