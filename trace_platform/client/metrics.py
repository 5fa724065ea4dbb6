"""The series of a TraceQL metrics query as a frame."""

import polars as pl

from trace_platform.client.connection import Json
from trace_platform.client.frames import FLOAT, TEXT, TIME, frame


def sample_frame(answer: Json) -> pl.DataFrame:
    """A row for each sample, with a column of text for each label."""
    labels = {name: TEXT for series in answer["series"] for name in series["labels"]}
    rows = [
        {"time": time, **series["labels"], "value": value}
        for series in answer["series"]
        for time, value in zip(answer["times"], series["values"], strict=True)
        if value is not None
    ]
    return frame(rows, {"time": TIME, **labels, "value": FLOAT})
