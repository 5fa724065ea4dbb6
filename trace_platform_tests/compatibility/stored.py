"""A small lake and Postgres dump, kept with the answers that the release which made them gave.

`python -m trace_platform_tests.compatibility.stored format_N` makes one for a new format version.
"""

import gzip
import json
import subprocess
import sys
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import get_args
from unittest import mock

from trace_platform import times
from trace_platform.derive.engine.seals import sealed_days, thinned_days
from trace_platform.local.demo import samples
from trace_platform.maintenance.erasure import records
from trace_platform.maintenance.erasure.scrub import AttributesToScrub, scrub
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.postgres import embedded, gate
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.storage.format import SEALED_FORMATS
from trace_platform.tables import TABLES
from trace_platform.workloads.traffic.generator import Traffic
from trace_platform_tests.processes import in_process_server
from trace_platform_tests.spans import DAY, HOUR, by_trace, moment, payload, post, span, trace_id

FOLDER = Path(__file__).parent
SCHEMA = "stored_schema"
DELETED = trace_id("deleted")
_ODD_VALUES = {"nan": float("nan"), "bytes": b"\0\xff", "nested": [{"k": [1, None]}], "nul": "\0"}

_SETTINGS = {
    "retention": "5d",
    "keep": [{"query": "{ status = error }", "for": "90d"}],
    "table_retention": dict.fromkeys(("span_metrics", "service_edges", "gen_ai_spans"), "365d"),
}
_EXPIRED = 10 * DAY
_NUMBERS = {"type": "object", "properties": {"n": {"type": "integer"}}}


def make(name):
    """Every table, with files that are clustered, indexed, thinned, erased or not yet derived."""
    midnight = times.micros(times.now()) * 1000 // DAY * DAY
    now = times.from_micros(midnight // 1000) + timedelta(days=1)
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch("socket.gethostname", return_value="host"),
    ):
        (out := Path(home, "out")).mkdir()
        settings = load_settings(
            home=home, lake_url=str(out / "lake"), postgres_schema=SCHEMA, **_SETTINGS
        )
        try:
            with (
                open_platform(settings, "server", clock=lambda: now) as platform,
                in_process_server(platform) as client,
            ):
                (out / "sent.otlp").write_bytes(_fill(client, midnight))
                _require_every_feature(platform.lake)
                targets = [*questions(midnight), *_questions_since_format_2(midnight)]
                answers = {each: client.get(each).raise_for_status().json() for each in targets}
            record = {"now": times.rfc3339(now), "settings": _SETTINGS, "answers": answers}
            (out / "answers.json").write_text(json.dumps(record))
            (out / "control.sql").write_text(_dump(embedded.ensure_running(Path(home))))
        finally:
            embedded.stop(Path(home))
        with (
            gzip.GzipFile(FOLDER / f"{name}.tar.gz", "wb", mtime=0) as file,
            tarfile.open(fileobj=file, mode="w") as archive,
        ):
            archive.add(out, ".")


def _fill(client, midnight):
    lake, traffic, sent = client.platform.lake, Traffic(1, genai_share=0.4), []

    def send(spans):
        post(client, spans).raise_for_status()
        sent.append(payload(spans))

    for start in (midnight - HOUR, midnight - HOUR, midnight):
        send(traffic.request(start, start + HOUR, traces=8))
    odd = trace_id("odd")
    send([span(odd, id=1, start=start, attributes=_ODD_VALUES) for start in (1, midnight - 1)])
    post(client, [span(DELETED, start=midnight)]).raise_for_status()
    samples.save_ratings(client, sorted(by_trace(*sent))[:5])
    samples.save_scenarios(client)
    pairs = client.get("/v1/dispatch/pending").json()["pairs"]
    client.post("/v1/dispatch/ack", json={"pairs": pairs[:2]}).raise_for_status()
    first = min(by_trace(sent[0]))
    scores = [
        {"id": str(number), "trace_id": trace, "name": "quality", "value": value}
        for number, (trace, value) in enumerate([(first, 0.5), (odd, "odd"), (DELETED, True)])
    ]
    client.post("/v1/scores", json={"scores": scores}).raise_for_status()

    # Of an expired date, retention leaves a failed trace, a kept one, and the sealed history.
    expired, kept = midnight - _EXPIRED, trace_id("kept")
    for source in (traffic, Traffic(2, genai_share=1)):
        post(client, source.request(expired, expired + HOUR, traces=4)).raise_for_status()
    send([span(trace_id("failed"), start=expired, error=True), span(kept, start=expired)])
    client.put(f"/v1/kept-traces/{kept}").raise_for_status()

    leak = span(trace_id("scrubbed"), id=1, start=midnight, attributes={"secret": "hunter2"})
    post(client, [leak]).raise_for_status()
    sent.append(payload([span(trace_id("scrubbed"), id=1, start=midnight)]))
    list(run_tasks(lake, "all", options=TaskOptions(thorough=True)))
    _erase(client)
    send([span(odd, parent=1, service="late", start=midnight + HOUR)])
    client.post("/v1/traces", content=sent[0], headers={"Content-Type": "application/x-protobuf"})
    gate.accept_baseline(lake.database, {"lookup_warm": 1.0}, "the generator")
    return b"".join(sent)


def _erase(client):
    """One erasure of each kind."""
    lake = client.platform.lake
    scrub(lake, AttributesToScrub(keys=["secret"]), TaskOptions())
    delete_traces(lake, TracesToDelete(trace_ids=[DELETED]), TaskOptions())
    for name, erasure in (("dropped", ""), ("shortened", "/rows?where=n%3D1")):
        url = f"/v1/datasets/stored.numbers.{name}"
        client.put(url, json=_NUMBERS).raise_for_status()
        client.post(f"{url}/rows", json=[{"n": 1}, {"n": 2}]).raise_for_status()
        client.delete(url + erasure).raise_for_status()


def _require_every_feature(lake):
    snapshot = lake.catalog.snapshot
    assert not [table.name for table in TABLES if not snapshot(table).row_count]
    assert thinned_days(snapshot("trace_spans"))
    assert all(sealed_days(snapshot(name)) for name in SEALED_FORMATS)
    assert {record.kind for record in records.all_records(lake.store)} == {*get_args(records.Kind)}


def _window(around):
    start, end = (times.rfc3339(moment(around + step)) for step in (-DAY, DAY))
    return f"start={start}&end={end}"


def _questions_since_format_2(midnight):
    recent = ("/v1/attribute-values?key=http.route", "/v1/stats/scores?name=quality")
    history = ("/v1/stats/spans?step=1h", "/v1/service-graph?", "/v1/stats/genai?", "/v1/traces?")
    return [
        *(f"{target}&{_window(midnight)}" for target in recent),
        *(f"{target}&{_window(midnight - _EXPIRED)}" for target in history),
        *("/v1/scores", "/v1/kept-traces", "/v1/datasets/stored.numbers.shortened/preview"),
    ]


def questions(midnight):
    windowed = (
        *("/v1/traces?limit=100", "/v1/stats/spans?step=1h&group_by=service"),
        *("/v1/stats/traces?step=1h", "/v1/service-graph?", "/v1/genai/spans?content=true"),
    )
    return [
        *(f"{target}&{_window(midnight)}" for target in windowed),
        "/v1/dispatch/pending",
        f"/v1/eval-scenarios/{samples.COLLECTION}",
        f"/v1/datasets/{samples.DATASET}/preview",
    ]


def narrowed(answer, recorded):
    """A later release may add members to an answer."""
    if isinstance(answer, dict) and isinstance(recorded, dict):
        return {key: narrowed(answer[key], recorded[key]) for key in recorded if key in answer}
    if isinstance(answer, list) and isinstance(recorded, list) and len(answer) == len(recorded):
        return [narrowed(*pair) for pair in zip(answer, recorded, strict=True)]
    return answer


def _dump(url):
    options = ("--schema", SCHEMA, "--inserts", "--no-owner", "--no-privileges")
    lines = subprocess.check_output(["pg_dump", *options, url], text=True).splitlines()
    # Without psql's own commands and this version's session settings, any server takes it.
    kept = (line for line in lines if line and not line.startswith(("\\", "--", "SET ")))
    return "\n".join(kept) + "\n"


if __name__ == "__main__":
    make(sys.argv[1])
