"""One run of the benchmark."""

import os
import platform
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import psutil

from trace_platform import times
from trace_platform.bench.options import Options
from trace_platform.bench.peers import clickhouse, tempo
from trace_platform.bench.prepare import Tell
from trace_platform.bench.results import Measurement, Report, Setting
from trace_platform.bench.sampling import measure_floor
from trace_platform.bench.scales import SCALES
from trace_platform.bench.scenarios import SCENARIOS, beside_peers, beside_tempo
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.services import open_rig
from trace_platform.bench.targets import judge
from trace_platform.errors import InvalidInputError
from trace_platform.workloads.recording import generated, recorded

_WRITING = ("ingest", "history", "commit_rate", "dashboard_live", "mixed_load")
_LIBRARIES = ("trace-platform", "pyarrow", "datafusion", "deltalake", "polars", "chdb-core")


def run(options: Options, tell: Tell = lambda step: None) -> Report:
    """Raises `WrongAnswerError` at the first wrong answer. `tell` hears of each step.

    This process's environment is neither used for settings nor changed.
    """
    names, began, started = _chosen(options), time.monotonic(), times.now()
    if options.tempo:
        if not options.wants("tempo") or not any(name in names for name in beside_tempo.SCENARIOS):
            raise InvalidInputError(
                f"Tempo is a peer in the scenarios {', '.join(beside_tempo.SCENARIOS)}. "
                "Run one of them, and do not leave it out of the peers."
            )
        tempo.require_programs(options.tempo)
    load = os.getloadavg()[0]
    tell("making traces")
    pool_traces = options.scale.effort.pool_traces
    recording = recorded(options.replay) if options.replay else generated(options.seed, pool_traces)
    layouts = beside_peers.copies_needed(options, names)
    with ExitStack() as stack:
        tell("starting the store and Postgres")
        # Only writers wait for Postgres's disk.
        durable = any(name.startswith(_WRITING) for name in names)
        services = stack.enter_context(open_rig(options.keep, options.latency_ms, durable=durable))
        floor = measure_floor(services.proxy, options.scale.effort.lookups // 3 + 10)
        context = Context(options, services, recording, layouts, tell, stack)
        rows = _scenarios(context, names)
        peers = list(beside_peers.measure_peers(context, names))
        if options.tempo:
            peers += beside_tempo.measure_tempo(context, names, options.tempo)
    setting = Setting(
        scale=options.scale,
        seed=options.seed,
        replay=options.replay.name if options.replay else None,
        latency_ms=options.latency_ms,
        store=services.store.implementation,
        server_settings=options.settings,
        hardware=_hardware(),
        cpus=len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count() or 1,
        load=round(load, 2),
        versions=_versions(),
        started=times.rfc3339(started.replace(microsecond=0)),
    )
    report = Report(
        setting=setting,
        seconds=round(time.monotonic() - began, 1),
        floor=floor,
        scenarios=rows,
        peers=peers,
        lake=context.prepared.figures if context.prepared else {},
        notes=_notes(options, setting, peers),
    )
    return replace(report, targets=judge(report))


def _chosen(options: Options) -> list[str]:
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        raise InvalidInputError(
            f"There is no scenario {unknown[0]!r}; there are {', '.join(SCENARIOS)}."
        )
    return [name for name in SCENARIOS if not options.scenarios or name in options.scenarios]


def _scenarios(context: Context, names: Sequence[str]) -> list[Measurement]:
    rows: list[Measurement] = []
    for number, name in enumerate(names, 1):
        if not any(row.name == name for row in rows):
            context.tell(f"{name} ({number} of {len(names)})")
            rows += SCENARIOS[name](context)
    return rows


def _notes(options: Options, setting: Setting, peers: Sequence[Measurement]) -> list[str]:
    notes, shape = [], options.scale.shape
    if (named := SCALES.get(options.scale.name)) and named.shape != shape:
        notes.append(
            f"This is not the whole `{named.name}` scale: about {shape.spans:,} spans over "
            f"{shape.length}, in place of {named.shape.spans:,} over {named.shape.length}."
        )
    if any(map(options.wants, ("clickhouse", "mergetree"))) and not clickhouse.is_installed():
        notes.append("ClickHouse was left out: install the `bench` extra for chdb.")
    if setting.store == "moto":
        notes.append("The store was moto, which is slow under parallel requests. MinIO is better.")
    if setting.load > setting.cpus / 2:
        notes.append(f"The machine was busy: its load average was {setting.load}.")
    faults = (row for row in peers if row.subject == tempo.NAME and row.note)
    return [*notes, *(f"At {row.name}, {row.subject} {row.note}" for row in faults)]


def _hardware() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    return f"{processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
