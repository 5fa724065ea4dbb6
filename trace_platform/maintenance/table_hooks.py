"""Which hooks each table has."""

from collections.abc import Sequence
from dataclasses import replace

from trace_platform.datasets import registry
from trace_platform.derive.engine.seals import sealed_days, transaction_for
from trace_platform.maintenance.hooks import TableHooks
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.span_hooks import SpanHooks
from trace_platform.maintenance.tasks import derive, index
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.format import HISTORY_LOST
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.trace_spans import TRACE_SPANS


class _DerivedHooks(TableHooks):
    def drop_damaged(self, files: Sequence[DataFile]) -> None:
        sealed = sealed_days(self.job.handle.snapshot)
        if lost := [file for file in files if file.day in sealed]:
            super().drop_damaged(lost)
        # One commit replaces those dates, so that no query sees them with rows missing.
        options = replace(self.job.options, days={file.day for file in files})
        derive.derive_table(replace(self.job, task="derive", options=options))

    def repair_commit(self, files: Sequence[DataFile]) -> CommitRequest:
        """For sealed rows, which cannot be derived again. Answers about their dates say so."""
        markers = {transaction_for(HISTORY_LOST, file.day) for file in files}
        return replace(super().repair_commit(files), version_markers=markers)


class _IndexHooks(TableHooks):
    def after_erasure(self) -> None:
        index.index(replace(self.job, task="index"))


class _RegistryHooks(TableHooks):
    def repair_commit(self, files: Sequence[DataFile]) -> CommitRequest:
        revisions = registry.revisions_without(self.job.lake.datasets, files)
        return replace(super().repair_commit(files), transactions=revisions)


_HOOKS: dict[str, type[TableHooks]] = {
    TRACE_SPANS.name: SpanHooks,
    ATTRIBUTE_INDEX.name: _IndexHooks,
    DATASET_REGISTRY.name: _RegistryHooks,
}


def hooks_of(job: Job) -> TableHooks:
    usual = _DerivedHooks if derive.applies(job.table) else TableHooks
    return _HOOKS.get(job.table_name, usual)(job)
