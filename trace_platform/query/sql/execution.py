"""In the worker: one statement, in a DataFusion context of its own."""

from contextlib import suppress

import pyarrow as pa
from datafusion import DataFrame, RuntimeEnvBuilder, SessionConfig, SessionContext, SQLOptions
from datafusion.catalog import Catalog, Schema

from trace_platform.query.sql.casts import is_name_clash, with_named_casts
from trace_platform.query.sql.functions import functions_among
from trace_platform.query.sql.messages import ROW_MARGIN, Finished, Source, SqlJob, to_stream
from trace_platform.query.sql.plans import Plan, kind_of
from trace_platform.query.sql.pushdown import narrowed_scans
from trace_platform.query.sql.sources import FedTable, Feed
from trace_platform.tables.datasets import OWN_CATALOG

_REPORTS = ("Explain", "Analyze", "DescribeTable")
_SMALL_JOIN_ROWS = 2**17
"""DataFusion's own default for the side of a join that every thread shares."""


def execute(job: SqlJob, feed: Feed) -> Finished:
    context = _context(job.memory_bytes)
    scanned = {source.name.replace(".", "/"): source for source in job.sources}
    for label, source in scanned.items():
        _register(context, label, source, feed)
    for function in functions_among(job.words):
        context.register_udf(function)
    try:
        frame, plan = _planned(context, job.text, job)
    except Exception as error:  # DataFusion has no narrower class.
        if not is_name_clash(str(error)):
            raise
        try:
            frame, plan = _planned(context, with_named_casts(job.text), job)
        except Exception:
            raise error from None
    with suppress(RecursionError):  # Such a statement is only slower without its filters.
        feed.narrowed = narrowed_scans(plan, scanned)
    rows, truncated = _collect(frame, job)
    text = plan.display_indent() if job.explain else None
    return Finished(to_stream(rows).to_pybytes(), truncated, text)


def _planned(context: SessionContext, text: str, job: SqlJob) -> tuple[DataFrame, Plan]:
    # The planner checks every step against these, those under EXPLAIN and in subqueries too.
    options = SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
    frame = context.sql_with_options(text, options, param_values=dict(job.parameters))
    if kind_of(frame.logical_plan()) not in _REPORTS:
        frame = frame.limit(job.max_rows + 1)
    return frame, frame.optimized_logical_plan()


def _context(memory_bytes: int) -> SessionContext:
    config = (
        SessionConfig()
        .with_default_catalog_and_schema(OWN_CATALOG, "public")
        .with_information_schema(True)
        .set("datafusion.execution.time_zone", "UTC")
        .set(
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
            str(_SMALL_JOIN_ROWS * ROW_MARGIN),
        )
    )
    runtime = RuntimeEnvBuilder().with_disk_manager_disabled().with_greedy_memory_pool(memory_bytes)
    context = SessionContext(config, runtime)
    context.deregister_object_store("file://")
    return context


def _register(context: SessionContext, label: str, source: Source, feed: Feed) -> None:
    """As a view with a limit that is never passed.

    Without one, DataFusion would hand filters to pyarrow, which treats nulls and NaN otherwise.
    The limit also tells the planner the table's size, by which it orders joins.
    """
    context.register_table(f'"{label}"', FedTable(feed, source))
    view = context.table(f'"{label}"').limit(source.most_rows).into_view()
    context.deregister_table(f'"{label}"')
    parts = source.name.split(".")
    catalog_name, schema_name, name = [OWN_CATALOG, "public"][: 3 - len(parts)] + parts
    if catalog_name not in context.catalog_names():
        context.register_catalog_provider(catalog_name, Catalog.memory_catalog(context))
    catalog = context.catalog(catalog_name)
    if schema_name not in catalog.schema_names():
        catalog.register_schema(schema_name, Schema.memory_schema(context))
    catalog.schema(schema_name).register_table(name, view)


def _collect(frame: DataFrame, job: SqlJob) -> tuple[pa.Table, bool]:
    batches, rows, size, truncated = [], 0, 0, False
    for produced in frame.execute_stream():
        batch = produced.to_pyarrow()
        kept = batch.slice(0, job.max_rows - rows)
        while len(kept) and size + kept.nbytes > job.max_bytes:
            kept = kept.slice(0, len(kept) // 2)
        batches.append(kept)
        rows, size = rows + len(kept), size + kept.nbytes
        if truncated := len(kept) < len(batch):
            break
    if not batches:
        return pa.Table.from_batches([], frame.schema()), False
    tables = [pa.Table.from_batches([batch]) for batch in batches]
    same = all(table.schema == tables[0].schema for table in tables)
    return pa.concat_tables(tables, promote_options="none" if same else "default"), truncated
