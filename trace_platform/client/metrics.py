"""The series of a TraceQL metrics query as a frame."""

import polars as pl

from trace_platform.client.connection import Json
from trace_platform.client.frames import FLOAT, TEXT, TIME, frame


def sample_rows(answer: Json) -> list[Json]:
    """A row for each sample: `time`, a column for each label, and `value`."""
    blank = dict.fromkeys(_labels(answer))
    return [
        {"time": time, **blank, **series["labels"], "value": value}
        for series in answer["series"]
        for time, value in zip(answer["times"], series["values"], strict=True)
        if value is not None
    ]


def sample_frame(answer: Json) -> pl.DataFrame:
    labels = dict.fromkeys(_labels(answer), TEXT)
    return frame(sample_rows(answer), {"time": TIME, **labels, "value": FLOAT})


def _labels(answer: Json) -> list[str]:
    return [name for series in answer["series"] for name in series["labels"]]
