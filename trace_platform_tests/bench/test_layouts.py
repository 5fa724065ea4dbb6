from datetime import timedelta
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from trace_platform import times
from trace_platform.bench.peers import layouts
from trace_platform.storage.store import Store
from trace_platform.workloads.recording import generated
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.workload import Workload


@pytest.mark.parametrize("at_once", [400_000, 500], ids=["in memory", "spilled"])
def test_the_sorted_layout_is_one_file_a_day_in_id_order(tmp_path, bucket, monkeypatch, at_once):
    monkeypatch.setattr(layouts, "_SORTED_AT_ONCE", at_once)
    shape = Shape(spans=4000, duration=timedelta(hours=4))
    workload = Workload(generated(1, 50), shape, 1, 20_000 * times.DAY + 2 * times.HOUR)

    layouts.LayoutWriter(workload, tmp_path).sorted_by_day(bucket)

    store = Store(bucket)
    paths = pa.table(DeltaTable(bucket).get_add_actions())["path"].to_pylist()
    files = [pq.read_table(pa.BufferReader(store.get(unquote(path)))) for path in paths]
    assert len(files) == 2
    for ids in (file["trace_id"].to_pylist() for file in files):
        assert ids == sorted(ids)
    stored, made = (pa.concat_tables(each)["span_id"] for each in (files, workload.arrivals()))
    assert sorted(stored.to_pylist()) == sorted(made.to_pylist())
