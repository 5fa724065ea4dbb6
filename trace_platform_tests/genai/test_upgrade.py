import json
import tarfile
from datetime import datetime

import polars as pl

from trace_platform.derive.engine.update import derive
from trace_platform_tests.compatibility.stored import FOLDER
from trace_platform_tests.compatibility.test_stored_data import narrowed


def test_a_released_lake_keeps_its_calls_and_gains_the_new_columns(serve, tmp_path):
    with tarfile.open(FOLDER / "format_1.tar.gz") as stored:
        stored.extractall(tmp_path, filter="data")
    record = json.loads((tmp_path / "answers.json").read_text())
    [(target, calls)] = [(t, a["spans"]) for t, a in record["answers"].items() if "genai" in t]
    client = serve(clock=lambda: datetime.fromisoformat(record["now"]))
    lake = client.platform.lake

    for source in ("raw", "rollup"):
        answer = client.get(target).json()
        assert (narrowed(answer["spans"], calls), answer["source"]) == (calls, source)
        derive(lake.catalog, lake.spans, "gen_ai_spans")
    outside = pl.read_delta(str(tmp_path / "lake" / "gen_ai_spans"))
    assert outside["attributes"].count() == len(outside) > 0
