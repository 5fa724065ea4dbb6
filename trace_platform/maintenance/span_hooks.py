"""What depends on the span files: the trace time index, the attribute index, the derived tables."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from trace_platform import times
from trace_platform.derive.engine.watermarks import covered_version, invalidation_markers
from trace_platform.lake import Lake
from trace_platform.maintenance import bounds, erasure, trace_dates
from trace_platform.maintenance.hooks import TableHooks
from trace_platform.maintenance.job import Details
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.maintenance.retention_periods import bounds_horizon
from trace_platform.maintenance.tasks import derive, index
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import PROBES_FOLDER, UNKNOWN_TRACES_ERASED
from trace_platform.storage.scan.expressions import Between
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES


class SpanHooks(TableHooks):
    """Keeps the indexes and the derived tables true to `trace_spans` as its files change."""

    loose_folders = (PROBES_FOLDER,)

    def uncovered_files(self) -> Sequence[DataFile]:
        return self.job.lake.time_index.uncovered(self.job.handle.snapshot)

    def cover_files(self) -> Details:
        job, count = self.job, len(self.uncovered_files())
        if count and not job.options.dry_run:
            horizon = bounds.current_horizon(job.lake)
            job.lake.catalog.retrying(
                lambda: bounds.record_files(
                    job.lake, job.handle.snapshot, self.uncovered_files(), horizon, job.tell
                )
            )
        return {"files_given_bounds": count} if count else {}

    def rewrote(self, sources: Sequence[DataFile], paths: Sequence[str], rows: pa.Table) -> None:
        time_index = self.job.lake.time_index
        if not time_index.bounds.inherit([file.path for file in sources], paths):
            time_index.record(rows, paths)

    def invalidation_markers(
        self, snapshot: Snapshot, days: Collection[int], moved_keys: Collection[str]
    ) -> Collection[str]:
        if moved_keys:
            days = {*days, *trace_dates.of_traces(self.job.lake, snapshot, sorted(moved_keys))}
        return invalidation_markers(days)

    def has_expired_entries(self) -> bool:
        horizon = bounds_horizon(self.job)
        return horizon > 0 and horizon > bounds.current_horizon(self.job.lake)

    def expire_entries(self) -> Details:
        if not self.has_expired_entries():
            return {}
        horizon = bounds_horizon(self.job)
        if not self.job.options.dry_run:
            self.job.lake.time_index.bounds.drop_before(horizon)
        return {"bounds_from": times.rfc3339(times.from_micros(horizon))}

    def before_expiry(self) -> None:
        self._derive_unless_leased()  # Which leaves few spans to look through for their traces.

    def drop_expired(self, lease: HeldLease, change: CommitRequest) -> None:
        """A trace that began on a dropped date is derived again from its remaining spans."""
        job, lake, dropped = self.job, self.job.lake, {file.day for file in change.remove}
        summaries = lake.catalog.handle(TRACE_SUMMARIES).refresh("maintenance")
        spans = job.handle.refresh("maintenance")
        edge = (max(dropped) + 1) * times.DAY
        straddle = (
            Between("start_time", -times.END_OF_TIME, edge),
            Between("last_start_time", edge, 2**62),
        )
        suspects = trace_dates.trace_ids(lake, lake.scanner.plan(summaries, *straddle))
        suspects |= trace_dates.traces_since(lake, spans, covered_version(summaries))
        begun = _begun_on(lake, spans, dropped, suspects)
        days = dropped | trace_dates.of_traces(lake, spans, begun)
        markers = [*change.version_markers, *invalidation_markers(days)]
        change = replace(change, version_markers=markers)
        lease.check()
        after = job.handle.commit(lease.fenced(change))
        late = _begun_on(lake, spans, dropped, trace_dates.traces_since(lake, after, spans.version))
        erasure.stamp_more(job, trace_dates.of_traces(lake, after, late) - days)

    def after_expiry(self) -> None:
        self._purge_attribute_index()
        self._derive_unless_leased()

    def after_erasure(self) -> None:
        self._purge_attribute_index()
        for each in erasure.derived_jobs(self.job):
            derive.derive_table(each)

    def load_caches(self) -> None:
        # The first lookup would otherwise ask Postgres which of all the files have bounds.
        self.uncovered_files()

    def vacuuming(self, paths: Sequence[str]) -> None:
        self.job.lake.time_index.bounds.forget_files(paths)

    def repair_commit(self, files: Sequence[DataFile]) -> CommitRequest:
        markers = invalidation_markers({file.day for file in files} - {NO_DAY})
        return replace(
            super().repair_commit(files), version_markers=[UNKNOWN_TRACES_ERASED, *markers]
        )

    def _purge_attribute_index(self) -> None:
        for each in erasure.index_jobs(self.job):
            index.purge(each)

    def _derive_unless_leased(self) -> None:
        for each in erasure.derived_jobs(self.job):
            # Queries distrust the marked dates until the holder, or the next run, has derived them.
            with suppress(LeaseError):
                derive.derive_table(each)


def _begun_on(lake: Lake, spans: Snapshot, days: set[int], ids: set[str]) -> list[str]:
    """Those of the traces that have a span on one of these dates."""
    those = replace(spans, partitions={d: p for d, p in spans.partitions.items() if d in days})
    plans = trace_dates.plans(lake, those, sorted(ids))
    return sorted({each for plan in plans for each in trace_dates.trace_ids(lake, plan)})
