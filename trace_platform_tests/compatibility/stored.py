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
from unittest import mock

from trace_platform import times
from trace_platform.local.demo import samples
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.postgres import embedded, gate
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.workloads.traffic.generator import Traffic
from trace_platform_tests.processes import in_process_server
from trace_platform_tests.spans import DAY, HOUR, by_trace, payload, post, span, trace_id

FOLDER = Path(__file__).parent
SCHEMA = "stored_schema"
DELETED = trace_id("deleted")
_ODD_VALUES = {"nan": float("nan"), "bytes": b"\0\xff", "nested": [{"k": [1, None]}], "nul": "\0"}


def make(name):
    """Clustered, compacted, erased and newly appended files, some of them not yet derived."""
    midnight = times.micros(times.now()) * 1000 // DAY * DAY
    now = times.from_micros(midnight // 1000) + timedelta(days=1)
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch("socket.gethostname", return_value="host"),
    ):
        (out := Path(home, "out")).mkdir()
        settings = load_settings(home=home, lake_url=str(out / "lake"), postgres_schema=SCHEMA)
        try:
            with (
                open_platform(settings, "server", clock=lambda: now) as platform,
                in_process_server(platform) as client,
            ):
                (out / "sent.otlp").write_bytes(_fill(client, midnight))
                answers = {target: client.get(target).json() for target in questions(midnight)}
            record = {"now": times.rfc3339(now), "answers": answers}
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
    list(run_tasks(lake, "all", options=TaskOptions(thorough=True)))
    delete_traces(lake, TracesToDelete(trace_ids=[DELETED]), TaskOptions())
    send([span(odd, parent=1, service="late", start=midnight + HOUR)])
    client.post("/v1/traces", content=sent[0], headers={"Content-Type": "application/x-protobuf"})
    gate.accept_baseline(lake.database, {"lookup_warm": 1.0}, "the generator")
    return b"".join(sent)


def questions(midnight):
    start, end = (times.rfc3339(times.from_micros((midnight + d) // 1000)) for d in (-DAY, DAY))
    windowed = (
        *("/v1/traces?limit=100", "/v1/stats/spans?step=1h&group_by=service"),
        *("/v1/stats/traces?step=1h", "/v1/service-graph?", "/v1/genai/spans?content=true"),
    )
    return [
        *(f"{target}&start={start}&end={end}" for target in windowed),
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
