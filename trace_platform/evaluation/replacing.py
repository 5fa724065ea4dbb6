"""Replacing and deleting rows of a table that users correct, such as scenarios and scores.

The commit that adds a row takes out its older copy, whatever date that has, so no reader ever sees
both.
"""

import random
import time
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import UnavailableError
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.metadata import upgraded_metadata
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.parquet.writer import StagedFile
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Expression, all_of
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.declaration import Table

_PATIENCE_SECONDS = 60


def replace_rows(
    catalog: Catalog,
    scanner: Scanner,
    table: Table,
    old: Sequence[Expression],
    new: pa.Table | None = None,
) -> int:
    """In one commit, takes out the rows that pass every filter in `old`, and adds `new`.

    Gives the number of rows that were taken out.
    """
    added = [] if new is None else writer.write(catalog.store, table, new)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (began := time.monotonic()) < deadline:
        try:
            return catalog.retrying(lambda: _attempt(catalog, scanner, table, old, added))
        except CommitConflictError:
            # Writers that lose together would otherwise try again together.
            time.sleep(random.uniform(0, time.monotonic() - began))
    raise UnavailableError(f"Too many others are changing the same rows of {table.name}.")


def _attempt(
    catalog: Catalog,
    scanner: Scanner,
    table: Table,
    old: Sequence[Expression],
    added: Sequence[StagedFile],
) -> int:
    handle = catalog.handle(table)
    # With nothing to add there may be no commit, which would have noticed another server's rows.
    planned = handle.snapshot if added else handle.refresh("commit")
    staged, removed, count = [*added], [], 0
    for part in scanner.plan(planned, *old).parts:
        rows = scanner.read(scanner.plan(planned, among=[part.file]))
        if len(kept := rows.filter(pc.invert(matches(rows, all_of(old))))) < len(rows):
            staged += writer.write(catalog.store, table, kept)
            removed.append(part.file)
            count += len(rows) - len(kept)

    def require(base: Snapshot) -> None:
        newer = [file for file in base.files() if not planned.holds(file)]
        if newer and scanner.plan(base, *old, among=newer).parts:
            raise CommitConflictError("Another commit may hold some of these rows.")

    if staged or removed:
        handle.commit(
            CommitRequest(
                operation="MERGE" if added else "DELETE",
                add=staged,
                remove=removed,
                metadata=upgraded_metadata(planned),
                require=require,
            )
        )
    return count
