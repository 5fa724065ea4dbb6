"""Running our own SQL on rows in memory, with DataFusion."""

import threading

import pyarrow as pa
from datafusion import SessionConfig, SessionContext

from trace_platform.telemetry.profile import stage

_local = threading.local()


def execute(statement: str, **tables: pa.Table) -> pa.Table:
    """The statement must hold no user's text. Every table must have at least one row."""
    with stage("execute"):
        if not hasattr(_local, "context"):
            # One partition: queries already run side by side, and repartitioning costs CPU.
            _local.context = SessionContext(SessionConfig().with_target_partitions(1))
        context: SessionContext = _local.context
        try:
            for name, rows in tables.items():
                context.register_record_batches(name, [rows.to_batches()])
            frame = context.sql(statement)
            batches = frame.collect()
            return pa.Table.from_batches(batches) if batches else frame.schema().empty_table()
        finally:
            for name in tables:
                context.deregister_table(name)
