"""A small lake that is the same in every run, so that only the code can change its costs."""

import random
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SecretStr

from trace_platform import times
from trace_platform.checks.latency.meter import Meter, Scenario, Serve, open_meter
from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.postgres import gate
from trace_platform.postgres.database import Database
from trace_platform.runtime import open_platform, postgres_url
from trace_platform.settings import Settings
from trace_platform.workloads import questions
from trace_platform.workloads.oracle import Oracle
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.recording import generated
from trace_platform.workloads.shape import Shape
from trace_platform.workloads.truth import PAGE, Truth, WrongAnswerError
from trace_platform.workloads.workload import Workload

_SHAPE = Shape(spans=30_000, duration=timedelta(hours=26))
_END = datetime(2025, 6, 16, tzinfo=UTC)
_POOL_TRACES, _LOOKUPS = 300, 10
_COUNTED_KEY = "http.request.method"
_FOREVER: dict[str, object] = {
    "retention": None,
    "table_retention": {},
    "keep": (),
    "bounds_retention": None,
}


@dataclass(frozen=True)
class Scratch:
    """The temporary lake on which a release is measured, and the true answers about it."""

    meter: Meter
    truth: Truth
    counts: Mapping[str, int]
    """How many spans have each value of `_COUNTED_KEY`."""

    def scenarios(self, kind: str) -> list[Scenario]:
        """The benchmark's, each with the check of its answer."""
        truth, rng = self.truth, random.Random(0)
        lookups = [questions.lookup(probe) for probe in truth.probes[:_LOOKUPS]]
        misses = [questions.miss(rng.randbytes(16).hex()) for _ in range(3)]
        searches = [*truth.searches, *truth.unforeseen_searches]
        every = [
            Scenario("lookup_warm", lookups),
            Scenario("lookup_cold", lookups, cold=True),
            Scenario("lookup_miss", misses, cold=True),
            *(Scenario(true.row_name, [questions.search(truth, true)]) for true in searches),
            Scenario("search/regex", [self._regex_search()]),
            Scenario("dashboard_all", [questions.dashboard(truth, truth.everything)]),
            Scenario("dashboard_service", [questions.dashboard(truth, truth.one_service)]),
            Scenario("dashboard_by_attribute", [self._dashboard_by_attribute()]),
            Scenario("dashboard_count_by_attribute", [self._count_by_attribute()]),
        ]
        return [scenario for scenario in every if scenario.name.startswith(kind)]

    def _regex_search(self) -> Question:
        """The search for a substring, as a pattern that has the same answer."""
        [true] = [each for each in self.truth.unforeseen_searches if each.kind == "substring"]
        pattern = f".*[{true.value[0]}]{true.value[1:]}.*"
        query = questions.window(self.truth.start, self.truth.end)
        query["where"] = f'span:{true.key} =~ "{pattern}"'
        return Question(
            f"/v1/traces?{urlencode(query)}&limit={PAGE}",
            lambda reply: true.check([trace["trace_id"] for trace in reply.json()["traces"]]),
        )

    def _dashboard_by_attribute(self) -> Question:
        group = f"attribute:{_COUNTED_KEY}"
        whole = questions.stats_target(self.truth.start, self.truth.end, None, None)

        def check(reply: Reply) -> None:
            self._check_counts({row[group]: row["count"] for row in reply.json()["rows"]})

        return Question(f"{whole}&{urlencode({'group_by': group})}", check)

    def _count_by_attribute(self) -> Question:
        """With no durations to read, the attribute index alone must answer."""
        field = f"span.{_COUNTED_KEY}"
        query = questions.window(self.truth.start, self.truth.end)
        query["q"] = f"{{ }} | count_over_time() by ({field})"

        def check(reply: Reply) -> None:
            series = reply.json()["series"]
            self._check_counts({s["labels"].get(field): sum(s["values"]) for s in series})

        return Question(f"/v1/stats/query?{urlencode(query)}", check)

    def _check_counts(self, found: Mapping[str | None, float]) -> None:
        if {value: count for value, count in found.items() if value} != self.counts:
            raise WrongAnswerError(f"Counting by {_COUNTED_KEY} gave {found}, not {self.counts}.")


@contextmanager
def open_scratch(live: Settings, serve: Serve) -> Iterator[Scratch]:
    """In a temporary folder and schema. The other settings are the deployment's own."""
    url = live.gate_postgres_url or SecretStr(postgres_url(live))
    schema = gate.scratch_schema(times.now())
    with (
        tempfile.TemporaryDirectory(prefix="trace-platform-gate-") as folder,
        closing(Database(url.get_secret_value(), schema)) as database,
    ):
        _create(database)
        try:
            placement = {"lake_url": folder, "postgres_url": url, "postgres_schema": schema}
            settings = live.model_copy(update=placement | _FOREVER)
            truth, counts = _fill(settings)
            with open_meter(settings, serve) as meter:
                yield Scratch(meter, truth, counts)
        finally:
            database.drop_schema()


def _create(database: Database) -> None:
    try:
        gate.drop_abandoned_schemas(database, times.now())
        with database.connection():
            pass
    except InvalidInputError as error:
        raise InvalidInputError(
            f"The scratch schema cannot be made ({error}). Grant CREATE on the database, or set "
            "TRACE_PLATFORM_GATE_POSTGRES_URL."
        ) from None


def _fill(settings: Settings) -> tuple[Truth, dict[str, int]]:
    """By this release's own ingest and maintenance, so that their layout is judged too."""
    workload = Workload(generated(0, _POOL_TRACES), _SHAPE, 0, times.micros(_END))
    oracle, counts = Oracle(workload), Counter[str]()

    def see(spans: pa.Table) -> None:
        oracle.see(spans)
        values = pc.map_lookup(spans["attributes"], _COUNTED_KEY, "first")
        counts.update(values.drop_null().to_pylist())

    with open_platform(settings, clock=lambda: _END + timedelta(days=1)) as platform:
        for spans in workload.arrivals(see):
            platform.lake.appender.append(spans)
        for task in ("derive", "cluster", "index"):
            list(run_tasks(platform.lake, task, options=TaskOptions(thorough=True)))
    return oracle.truth(), dict(counts)
