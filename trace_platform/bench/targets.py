"""The project's targets, judged within one run. Those that a run cannot judge are left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter

from trace_platform.bench.peers.layouts import OURS
from trace_platform.bench.peers.mergetree import MergeTree
from trace_platform.bench.results import Measurement, Report, Verdict
from trace_platform.settings import Settings
from trace_platform.settings.kinds import Size

TARGET_LATENCY_MS = 30
_MB = 10**6
_NOISE = 1.25
"""How much two timings may differ and still count as alike."""
_CPU_ROWS = ("ingest", "questions/storing")
"""They compare CPU and bytes with a peer's, which the store's latency does not change."""
_CACHES = ("footer_cache_size", "range_cache_size", "result_cache_size")


class _NotMeasuredError(Exception):
    pass


@dataclass(frozen=True)
class _Run:
    report: Report

    def __getitem__(self, name: str) -> Measurement:
        if not (row := self.report.scenario(name)):
            raise _NotMeasuredError
        return row

    @property
    def floor(self) -> float:
        """Targets against the floor or the peers are set for one latency."""
        self.require(self.report.setting.latency_ms == TARGET_LATENCY_MS)
        return self.report.floor.p50_ms

    def lake(self, figure: str) -> float:
        self.require(figure in self.report.lake)
        return self.report.lake[figure]

    def peer(self, name: str, where: Callable[[str | None], bool]) -> Measurement:
        """The fastest."""
        self.require(self.report.setting.latency_ms == TARGET_LATENCY_MS or name in _CPU_ROWS)
        rows = [row for row in self.report.peers if row.name == name and where(row.layout)]
        self.require(bool(rows))
        return min(rows, key=lambda row: row.p50_ms)

    def lead(self, name: str, where: Callable[[str | None], bool]) -> float:
        return self.peer(name, where).p50_ms / self[name].p50_ms

    def against_mergetree(self, figure: str) -> float:
        return self["ingest"].figures[figure] / self.peer("ingest", _local).figures[figure]

    def only_at(self, scale: str) -> "_Run":
        self.require(self.report.setting.scale.name == scale)
        return self

    @staticmethod
    def require(condition: bool) -> None:
        if not condition:
            raise _NotMeasuredError


@dataclass(frozen=True)
class _Target:
    what: str
    at_most: bool
    limit: float
    unit: str
    value: Callable[[_Run], float | None]

    def verdicts(self, run: _Run) -> Iterator[Verdict]:
        try:
            value = self.value(run)
        except _NotMeasuredError:
            return
        if value is not None:
            yield Verdict(
                what=self.what,
                value=round(value, 3),
                at_most=self.at_most,
                limit=self.limit,
                unit=self.unit,
                met=value <= self.limit if self.at_most else value >= self.limit,
            )


def _at_most(what: str, limit: float, unit: str, value: Callable[[_Run], float | None]) -> _Target:
    return _Target(what, True, limit, unit, value)


def _at_least(what: str, limit: float, unit: str, value: Callable[[_Run], float]) -> _Target:
    return _Target(what, False, limit, unit, value)


def _local(layout: str | None) -> bool:
    return layout == MergeTree.layout


def _any(layout: str | None) -> bool:
    return True


def _near_floor(name: str, limit: float, what: str = "") -> _Target:
    what = f"{what or name} p50 against the floor"
    return _at_most(what, limit, "x", lambda run: run[name].p50_ms / run.floor)


def _one_round_trip(name: str) -> _Target:
    what = f"{name} serial round trips"
    return _at_most(what, 1, "", lambda run: run.floor and run[name].round_trips)


def _dashboard(name: str, against_local: float) -> list[_Target]:
    return [
        _one_round_trip(name),
        _at_least(
            f"{name} speed against local MergeTree",
            against_local,
            "x",
            lambda run: run.lead(name, _local),
        ),
        _at_least(
            f"{name} speed against the fastest peer on our table",
            30,
            "x",
            lambda run: run.lead(name, lambda layout: layout == OURS),
        ),
    ]


def _unchanged_by_history(step: str) -> _Target:
    return _at_most(
        f"time to {step} one batch, after a long history against a short one",
        _NOISE,
        "x",
        lambda run: run[f"history/{step}_long"].p50_ms / run[f"history/{step}_short"].p50_ms,
    )


def _memory_beyond_caches(run: _Run) -> float:
    given = run.only_at("large").report.setting.server_settings
    caches = sum(
        TypeAdapter[int](Size).validate_python(given.get(name, Settings.model_fields[name].default))
        for name in _CACHES
    )
    return ((run["mixed_load"].peak_memory_bytes or 0) - caches) / _MB


def _memory_growth(run: _Run) -> float:
    """The caches fill during the first third."""
    figures = run.only_at("large")["mixed_load"].figures
    return figures["last_third_memory_bytes"] / figures["middle_third_memory_bytes"]


def _throughput_gain(run: _Run) -> float:
    one, many = (run[f"lookup_concurrent/{n}"].figures["lookups_per_second"] for n in (1, 32))
    return run.floor and many / one


def _derive_against_ingest(run: _Run) -> float:
    ingesting = run.lake("spans") / run["ingest"].figures["spans_per_cpu_second"]
    return run.lake("derive_cpu_seconds") / ingesting


def _llm_targets() -> Iterator[_Target]:
    """The other scenarios' targets, on LLM traffic, and a bound on each process's memory."""

    def lookup(name: str) -> Iterator[_Target]:
        yield _at_most(
            f"{name} requests, at worst", 1, "", lambda run: run[name].figures["most_requests"]
        )
        yield _at_most(
            f"{name} bytes read, at worst",
            4,
            "MB",
            lambda run: run[name].figures["most_read_bytes"] / _MB,
        )
        yield _near_floor(name, 1.25)

    def memory(name: str) -> _Target:
        def megabytes(run: _Run) -> float | None:
            peak = run[name].peak_memory_bytes
            return None if peak is None else peak / _MB

        return _at_most(f"{name} peak memory", 1500, "MB", megabytes)

    yield from lookup("llm/lookup_small")
    yield from lookup("llm/lookup_chat")
    yield _one_round_trip("llm/dashboard")
    yield _near_floor("llm/dashboard", 5)
    yield _near_floor("llm/cost_dashboard", 4)
    yield _at_most(
        "llm/cost_dashboard bytes read of tables with messages",
        0,
        "",
        lambda run: run["llm/cost_dashboard"].figures["read_of_spans_and_calls_bytes"],
    )
    yield _at_most(
        "llm/derive CPU against llm/append",
        1,
        "x",
        lambda r: r["llm/derive"].figures["cpu_seconds"] / r["llm/append"].figures["cpu_seconds"],
    )
    for step in ("lookup_concurrent", "dashboard", "derive", "compaction"):
        yield memory(f"llm/{step}")


_LEADS_OVER_TEMPO = {
    "trace_by_id": 1,
    "errors": 1,
    "p95_by_service": 1,
    "rare_equal": 1,
    "rare_substring": 4,
    "regex": 4,
    "comparison": 1,
    "long_span": 1,
    "absent_service": 1,
    "count_by_attribute": 4,
}
_TRACEQL_LEADS_OVER_TEMPO = {
    "traceql_search": 2,
    "traceql_structural": 2,
    "traceql_by_attribute": 2,
    "traceql_rate": 10,
    "traceql_quantile": 10,
}


def _incident_targets() -> Iterator[_Target]:
    def against_tempo(name: str, limit: float) -> _Target:
        what = f"{name} speed against Tempo"
        return _at_least(what, limit, "x", lambda run: run.lead(name, _any))

    def figure(what: str, limit: float, unit: str, name: str, figure: str) -> _Target:
        return _at_most(what, limit, unit, lambda run: run[name].figures[figure])

    for question, lead in (_LEADS_OVER_TEMPO | _TRACEQL_LEADS_OVER_TEMPO).items():
        yield against_tempo(f"questions/{question}", lead)
    for question in _LEADS_OVER_TEMPO:
        name = f"questions/unindexed/{question}"
        yield figure(f"{name} CPU a span", 0.6, "µs", name, "cpu_microseconds_per_span")
    storing = "questions/storing"
    yield figure("CPU to index a span", 2, "µs", storing, "index_cpu_microseconds_per_span")
    yield figure("index files that ingest writes", 0, "", storing, "index_files_before_indexing")
    total = "total_cpu_microseconds_per_span"
    yield _at_most(
        "all CPU for a span against Tempo's",
        0.33,
        "x",
        lambda run: run[storing].figures[total] / run.peer(storing, _any).figures[total],
    )


def _scaling_targets() -> Iterator[_Target]:
    """More servers on one table, and more processes in one server."""

    def gain(more: str, fewer: str, figure: str) -> Callable[[_Run], float]:
        return lambda run: run[more].figures[figure] / run[fewer].figures[figure]

    one, some, many = (f"commit_rate/{writers}" for writers in (1, 16, 64))
    batches = gain(some, one, "batches_per_second")
    yield _at_most(
        "acknowledgement p99 with 16 writers against the floor",
        15,
        "x",
        lambda run: run[some].p99_ms / run.floor,
    )
    yield _at_least(
        "batches a second, 16 writers against one", 8, "x", lambda run: run.floor and batches(run)
    )
    yield _at_most(
        "requests for each batch with 16 writers, besides reading the log",
        2,
        "",
        lambda run: run.floor and run[some].figures["own_requests_per_batch"],
    )
    yield _at_most(
        "acknowledgement p99, 64 writers against 16",
        2,
        "x",
        lambda run: run.floor and run[many].p99_ms / run[some].p99_ms,
    )
    yield _at_least(
        "cached lookups a second, two workers against one",
        1.7,
        "x",
        gain("workers/2", "workers/1", "lookups_per_second"),
    )


_TARGETS = (
    _near_floor("lookup_warm", 1.25),
    _at_most(
        "requests of a warm lookup", 1, "", lambda run: run.floor and run["lookup_warm"].requests
    ),
    _at_most(
        "lookup_warm p99 against the floor", 2, "x", lambda r: r["lookup_warm"].p99_ms / r.floor
    ),
    _at_least(
        "lookup_warm speed against the fastest peer on the store",
        4,
        "x",
        lambda run: run.lead("lookup_warm", lambda layout: not _local(layout)),
    ),
    _at_least("throughput of 32 concurrent lookups against one", 8, "x", _throughput_gain),
    _at_most(
        "requests of the first lookup after warmup", 1, "", lambda run: run["warmup"].requests
    ),
    _at_most(
        "lookup p95 during compaction against idle",
        2,
        "x",
        lambda run: run["lookup_under_load"].p95_ms / run["small_files"].p95_ms,
    ),
    _at_most(
        "requests of a cold start, after a long history against a short one",
        1,
        "x",
        lambda run: run["history/open_long"].requests / run["history/open_short"].requests,
    ),
    _unchanged_by_history("commit"),
    _unchanged_by_history("derive"),
    *_dashboard("dashboard_service", against_local=1),
    *_dashboard("dashboard_all", against_local=4),
    _near_floor("dashboard_live", 5),
    *(_near_floor(name, 4) for name in ("search", "search/service", "search/errors")),
    _at_most(
        "search/rare serial round trips at standard",
        3,
        "",
        lambda run: run.only_at("standard")["search/rare"].round_trips,
    ),
    _at_most(
        "search/rare p50 at standard against the floor",
        4,
        "x",
        lambda run: run.only_at("standard")["search/rare"].p50_ms / run.floor,
    ),
    *_incident_targets(),
    *_scaling_targets(),
    _at_least(
        "ingest per CPU-second against ClickHouse on decoded rows",
        0.6,
        "x",
        lambda run: run.against_mergetree("spans_per_cpu_second"),
    ),
    _at_most(
        "bytes a span, index included, against MergeTree",
        1.05,
        "x",
        lambda r: r.against_mergetree("bytes_per_span"),
    ),
    _at_most(
        "acknowledgement p99 with four writers against the floor",
        60,
        "x",
        lambda run: run["ingest_four_writers"].p99_ms / run.floor,
    ),
    _at_most(
        "spans dropped by a default SDK at 500 a second",
        0,
        "",
        lambda run: run["ingest_four_writers"].figures["sdk_spans_dropped"],
    ),
    _at_most("Postgres bytes a trace", 100, "", lambda run: run.lake("postgres_bytes_per_trace")),
    _at_most(
        "compaction's peak memory",
        2000,
        "MB",
        lambda run: run.lake("compaction_peak_memory_bytes") / _MB,
    ),
    _at_least(
        "compaction's pace against the arrival of spans",
        1,
        "x",
        lambda r: (
            r.report.setting.scale.shape.duration.total_seconds() / r.lake("compaction_seconds")
        ),
    ),
    _at_most("CPU to derive spans against ingesting them", 1, "x", _derive_against_ingest),
    _at_most(
        "derive's peak memory", 1500, "MB", lambda run: run.lake("derive_peak_memory_bytes") / _MB
    ),
    _at_most(
        "dashboard_all after a late span against before",
        _NOISE,
        "x",
        lambda run: run["dashboard_late_span"].p50_ms / run["dashboard_all"].p50_ms,
    ),
    _at_most("a server's peak memory beyond its cache settings", 700, "MB", _memory_beyond_caches),
    _at_most(
        "its memory in the last ten minutes against the ten before", 1.05, "x", _memory_growth
    ),
    *_llm_targets(),
)


def judge(report: Report) -> list[Verdict]:
    return [verdict for target in _TARGETS for verdict in target.verdicts(_Run(report))]


def judge_growth(report: Report, earlier: Report) -> list[Verdict]:
    """The targets that set a `large` run against a `standard` one."""
    scales = (report.setting.scale.name, earlier.setting.scale.name)
    if scales != ("large", "standard") or report.setting.latency_ms != earlier.setting.latency_ms:
        return []

    def growth(name: str, figure: str, limit: float) -> _Target:
        return _at_most(
            f"{name} {figure.removesuffix('_ms')} at large against standard",
            limit,
            "x",
            lambda run: getattr(run[name], figure) / getattr(_Run(earlier)[name], figure),
        )

    def substring_bytes(run: _Run) -> float:
        now, before = (each["search/substring"] for each in (run, _Run(earlier)))
        run.require(before.bytes > 0)
        more_values = now.figures["distinct_values"] / before.figures["distinct_values"]
        return now.bytes / before.bytes / more_values

    targets = (
        _at_most(
            "search/substring bytes for each distinct value, at large against standard",
            _NOISE,
            "x",
            substring_bytes,
        ),
        growth("lookup_warm", "p50_ms", 1.1),
        # A mean, which the few traces that cross an hour move by a per cent or so.
        growth("lookup_warm", "requests", 1.02),
        growth("dashboard_all", "p50_ms", 1.5),
    )
    return [verdict for target in targets for verdict in target.verdicts(_Run(report))]
