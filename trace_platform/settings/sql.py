from datetime import timedelta

from pydantic import Field

from trace_platform.settings.kinds import MIB, Group, Interval, Size


class SqlSettings(Group):
    """SQL and datasets"""

    max_concurrent_statements: int = Field(default=2, ge=1)
    """SQL statements that run at once in one server, each in a worker process."""
    max_waiting_statements: int = Field(default=16, ge=0)
    """SQL statements that may wait for their turn. Past it, callers are told to retry."""
    max_sql_result_size: Size = 64 * MIB
    """Bytes of rows in one SQL answer. A larger answer is cut short and flagged as truncated."""
    max_datasets: int = Field(default=1000, ge=0)
    """Datasets in one lake."""
    max_insert_rows: int = Field(default=1_000_000, ge=1)
    """Rows in one insert into a dataset."""
    max_insert_partitions: int = Field(default=100, ge=1)
    """Distinct values of a dataset's partition columns in one insert. Each makes a file."""
    idempotency_window: Interval = timedelta(days=7)
    """How long an insert's idempotency key is honoured."""
