"""The client imports nothing of the server's, so it lists the tables' columns itself."""

import polars as pl

from trace_platform.tables.gen_ai_spans import ATTRIBUTE_COLUMNS, CONTENT, GEN_AI_SPANS
from trace_platform.tables.trace_dispatch import TRACE_DISPATCH


def columns_of(table):
    return pl.DataFrame(table.file_schema.empty_table())


def test_frames_have_the_columns_and_types_of_their_tables(api):
    calls = columns_of(GEN_AI_SPANS).drop(ATTRIBUTE_COLUMNS)
    assert api.genai.spans(content=True).drop("cost_usd").schema == calls.schema
    assert api.genai.spans().drop("cost_usd").schema == calls.drop(CONTENT).schema
    assert api.dispatch.pending().schema == columns_of(TRACE_DISPATCH).schema
