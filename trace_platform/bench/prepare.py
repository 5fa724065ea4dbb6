"""Preparing the main lake and the peers' copies of it, or finding them prepared."""

import hashlib
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.peers.layouts import APPENDS, OURS, SORTED, LayoutWriter
from trace_platform.bench.peers.mergetree import MergeTree
from trace_platform.bench.scratch_lake import ScratchLake, new_name, run_keeper
from trace_platform.bench.services import BUCKET, Services
from trace_platform.bench.usage import cpu_seconds, peak_memory
from trace_platform.bench.worker import run_worker
from trace_platform.errors import ConflictError
from trace_platform.settings import Settings
from trace_platform.tables import TABLES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.truth import Truth
from trace_platform.workloads.workload import Workload

Tell = Callable[[str], None]

_MANIFEST = "prepared.json"
DERIVE_EVERY: timedelta = Settings.model_fields["dagster_derive_interval"].default
_COMPACT_EVERY: timedelta = Settings.model_fields["dagster_compact_interval"].default
CLOSED_AFTER = 3 * times.HOUR
"""By this long after the last span, maintenance gives the data its final layout."""


@dataclass(frozen=True)
class Prepared:
    """Describes a filled lake and its true answers, so that a later run can use it again."""

    identity: str
    """Of all that decides the lake's contents."""
    name: str
    truth: Truth
    paths: Mapping[str, Sequence[str]]
    figures: Mapping[str, float]
    layouts: Mapping[str, str]
    """Where the peers find our table, and each copy of it."""


_FORMAT = TypeAdapter(Prepared)


def prepare(
    services: Services,
    workload: Workload,
    open_site: Callable[[str], ScratchLake],
    *,
    copies: Collection[str],
    tell: Tell,
) -> tuple[ScratchLake, Prepared]:
    identity, manifest = identity_of(workload), services.folder / _MANIFEST
    if found := _read(manifest, identity):
        tell("reusing the prepared lake")
        workload, scratch = replace(workload, end=found.truth.end), open_site(found.name)
        scratch.builder.call(LakeBuilder.restore, found.paths)
    else:
        scratch = open_site(new_name())
    if workload.shape.streamed:
        # Its upkeep is measured, so nothing else may run meanwhile.
        found = found or _fill(scratch, workload, identity, tell)
    missing = set(copies).difference(found.layouts if found else ())
    with _copying(scratch, workload, missing, tell) as layouts:
        found = found or _fill(scratch, workload, identity, tell)
    prepared = replace(found, layouts={**found.layouts, **layouts})
    (draft := manifest.with_suffix(".new")).write_bytes(_FORMAT.dump_json(prepared))
    draft.replace(manifest)
    return scratch, prepared


def table_formats() -> str:
    """A digest that changes when a release stores any table differently."""
    formats = [(table.name, table.format_version, table.schema, table.profile) for table in TABLES]
    return hashlib.sha256(repr(formats).encode()).hexdigest()


def identity_of(workload: Workload) -> str:
    digest = hashlib.sha256(repr((workload.shape, workload.seed, table_formats())).encode())
    for request in workload.recording:
        digest.update(request)
    return digest.hexdigest()


def _read(manifest: Path, identity: str) -> Prepared | None:
    if not manifest.exists():
        return None
    try:
        found = _FORMAT.validate_json(manifest.read_bytes())
    except ValidationError:
        found = None
    if found is None or found.identity != identity:
        raise ConflictError(
            f"{manifest.parent} holds a lake of another scale, seed, recording or release. "
            "Name another folder, or delete this one."
        )
    return found


def _fill(scratch: ScratchLake, workload: Workload, identity: str, tell: Tell) -> Prepared:
    began, builder = time.monotonic(), scratch.builder
    builder.call(LakeBuilder.begin, workload)
    upkeep = (_stream if workload.shape.streamed else _write_settled)(scratch, workload, tell)
    tell("preparing: deriving, clustering, indexing and checkpointing")
    builder.call(LakeBuilder.set_clock, workload.end + CLOSED_AFTER)
    builder.call(LakeBuilder.maintain, "derive", "cluster", "index", "checkpoint", thorough=True)
    truth = builder.call(LakeBuilder.truth)
    figures = {
        "spans": truth.spans,
        "traces": truth.traces,
        "postgres_bytes_per_trace": builder.call(LakeBuilder.bounds_bytes) / truth.traces,
        "preparation_seconds": time.monotonic() - began,
        **upkeep,
    }
    url = f"s3://{BUCKET}/{scratch.name}/{TRACE_SPANS.name}"
    return Prepared(
        identity, scratch.name, truth, builder.call(LakeBuilder.paths), figures, {OURS: url}
    )


def _write_settled(scratch: ScratchLake, workload: Workload, tell: Tell) -> dict[str, float]:
    step = -(-workload.pieces // 14)
    for done in range(0, workload.pieces, step):
        tell(f"preparing: hour {done:,} of {workload.pieces:,}")
        scratch.builder.call(LakeBuilder.write, step)
    return {}


def _stream(scratch: ScratchLake, workload: Workload, tell: Tell) -> dict[str, float]:
    """Minute by minute, with maintenance between as often as Dagster runs it."""
    minutes = times.micros(workload.shape.duration) // times.MINUTE
    compacting = 0.0
    with (
        run_keeper(scratch.services) as deriver,
        run_keeper(scratch.services) as compactor,
        scratch.maintained_by(deriver),
        scratch.maintained_by(compactor),
    ):
        idle = cpu_seconds(deriver.pid)
        for minute in range(1, minutes + 1):
            tell(f"preparing: minute {minute} of {minutes}")
            now = workload.start + minute * times.MINUTE
            for worker in (scratch.builder, deriver, compactor):
                worker.call(LakeBuilder.set_clock, now)
            scratch.builder.call(LakeBuilder.write, times.MINUTE // workload.period)
            if not timedelta(minutes=minute) % DERIVE_EVERY or minute == minutes:
                deriver.call(LakeBuilder.maintain, "derive")
            if not timedelta(minutes=minute) % _COMPACT_EVERY or minute == minutes:
                timing = compactor.call(LakeBuilder.maintain, "compact", "checkpoint")
                compacting += timing.end - timing.start
        deriving = cpu_seconds(deriver.pid) - idle
        tell("preparing: clustering")
        compactor.call(LakeBuilder.set_clock, workload.end + CLOSED_AFTER)
        timing = compactor.call(LakeBuilder.maintain, "cluster")
        return {
            "derive_cpu_seconds": deriving,
            "derive_peak_memory_bytes": peak_memory(deriver.pid),
            "compaction_seconds": compacting + timing.end - timing.start,
            "compaction_peak_memory_bytes": peak_memory(compactor.pid),
        }


@contextmanager
def _copying(
    scratch: ScratchLake, workload: Workload, missing: Collection[str], tell: Tell
) -> Iterator[Mapping[str, str]]:
    """Writes the copies that are missing, during the block and for as long after as they take."""
    services, layouts, jobs = scratch.services, dict[str, str](), []
    environment = services.environment(scratch.name, services.store)
    # The workers end first, so that an interruption does not wait for them.
    with ThreadPoolExecutor(3) as pool, ExitStack() as stack:
        writes = {APPENDS: LayoutWriter.default_appends, SORTED: LayoutWriter.sorted_by_day}
        for layout, write in writes.items():
            if layout in missing:
                layouts[layout] = url = f"s3://{BUCKET}/{new_name()}"
                writer = run_worker(environment, LayoutWriter, workload, services.folder)
                jobs.append(pool.submit(stack.enter_context(writer).call, write, url))
        if MergeTree.layout in missing:
            shutil.rmtree(folder := services.folder / "mergetree", ignore_errors=True)
            layouts[MergeTree.layout] = folder.name
            loader = stack.enter_context(run_worker(environment, MergeTree))
            jobs.append(pool.submit(loader.call, MergeTree.load, str(folder), workload))
        yield layouts
        if jobs:
            tell("preparing: the peers' copies")
        for job in wait(jobs, return_when=FIRST_EXCEPTION).done:
            job.result()
