"""`span_metrics`: minutes from spans, and every coarser grain from those."""

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.rollups import add_by, add_up, floor_time, roll_up, with_columns
from trace_platform.settings import Settings
from trace_platform.tables.span_metrics import LEVELS, RESOLUTIONS, SPAN_METRICS
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.times import MINUTE

_FINEST = LEVELS["operation"]


def _compute(spans: pa.Table, _: Settings) -> pa.Table:
    keys = with_columns(spans.select(_FINEST), time=floor_time(spans["start_time"], MINUTE))
    minutes = roll_up(keys, spans["duration_ns"], pc.equal(spans["status_code"], STATUS_ERROR))
    schema, grains = SPAN_METRICS.file_schema, []
    for resolution, width in RESOLUTIONS.items():
        rows = with_columns(minutes, time=floor_time(minutes["time"], width))
        for level, columns in reversed(LEVELS.items()):
            rows = add_by(rows, ["time", *columns])
            others = {
                "grain": pa.repeat(f"{resolution}/{level}", len(rows)),
                "overflow": pa.repeat(False, len(rows)),
                **{
                    n: pa.nulls(len(rows), schema.field(n).type)
                    for n in _FINEST
                    if n not in columns
                },
            }
            grains.append(with_columns(rows, **others).select(schema.names).cast(schema))
    return add_up(SPAN_METRICS, pa.concat_tables(grains))


METRICS = Derivation(
    table=SPAN_METRICS,
    columns=(*_FINEST, "start_time", "duration_ns"),
    compute=_compute,
    by_span=True,
)
