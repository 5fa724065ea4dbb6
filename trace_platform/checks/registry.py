"""Every check. The gate and Dagster's asset checks are both built from this list."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from trace_platform.checks.attribute_index import check_attribute_index
from trace_platform.checks.canary import check_canary
from trace_platform.checks.derived import check_derived
from trace_platform.checks.files import check_files
from trace_platform.checks.formats import check_control_schema, check_format, check_schema
from trace_platform.checks.identity import check_identity
from trace_platform.checks.lookups import check_fast_path
from trace_platform.checks.model import Check, Verdict
from trace_platform.checks.partitioning import check_partitioning
from trace_platform.checks.profiles import check_profile
from trace_platform.checks.retention import check_retention
from trace_platform.checks.upkeep import (
    check_erasures,
    check_freshness,
    check_small_files,
    check_vacuum,
)
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.runtime import Platform
from trace_platform.tables.declaration import Table
from trace_platform.tables.span_metrics import SPAN_METRICS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES

if TYPE_CHECKING:  # It imports the workloads, which every Dagster run would wait for.
    from trace_platform.checks.latency.checks import LatencyChecks

IDENTITY_CHECK, PARTITION_CHECK, FRESHNESS_CHECK = "lake_identity", "partition_column", "freshness"
RETENTION_CHECK = "retention_policy"
_SCENARIOS = {
    TRACE_SPANS.name: "lookup",
    TRACE_SUMMARIES.name: "search",
    SPAN_METRICS.name: "dashboard",
}


def _no_latency_checks() -> "LatencyChecks":
    raise TypeError("These checks were listed without the `LatencyChecks` that this one needs.")


def checks_for(
    tables: Iterable[Table], latency_checks: Callable[[], "LatencyChecks"] = _no_latency_checks
) -> list[Check]:
    """`latency_checks` is called only when a check that needs a server runs."""
    return [
        check
        for table in tables
        for check in (*_layout(table), *_answers(table), *_costs(table, latency_checks))
    ]


def _layout(table: Table) -> Iterator[Check]:
    def of_table(judge: Callable[[Platform, str], Verdict]) -> Callable[[Platform], Verdict]:
        return lambda platform: judge(platform, table.name)

    check = partial(Check, asset=table.name, blocking=True, reads=(table.name,))
    yield check(
        name="format_version",
        description="This release can use the table's format version and Delta protocol.",
        run=of_table(check_format),
        waivable=False,
    )
    yield check(
        name="schema",
        description="The stored columns and their types are the declared ones.",
        run=of_table(check_schema),
    )
    yield check(
        name=PARTITION_CHECK,
        description=f"The table is partitioned by `{table.partition_column}`, a date32 that is "
        f"the UTC date of `{table.time_column}` in every file.",
        run=of_table(check_partitioning),
    )
    yield check(
        name="data_files",
        description="Every file that the Delta log lists exists, at the size that the log gives.",
        run=of_table(check_files),
    )
    yield check(
        name="writer_profile",
        description="Every file records a writer profile, and sampled footers match it.",
        run=of_table(check_profile),
        samples=True,
    )
    yield check(
        name="vacuum_safety",
        description="Vacuum keeps removed files long enough for readers that hold no pin.",
        run=check_vacuum,
        reads=(),
        waivable=False,
    )
    yield check(
        name="small_files",
        description="Compaction keeps up with the small files.",
        run=of_table(check_small_files),
        blocking=False,
    )
    yield check(
        name=FRESHNESS_CHECK,
        description="The table is not far behind what feeds it.",
        run=of_table(check_freshness),
        blocking=False,
        reads=(table.name, *table.upstream),
    )


def _answers(table: Table) -> Iterator[Check]:
    check = partial(Check, asset=table.name, blocking=True)
    if table.name in DERIVATIONS:
        yield check(
            name="matches_spans",
            description="Sampled slices hold the rows that their spans give.",
            run=partial(check_derived, derivation=DERIVATIONS[table.name]),
            samples=True,
            reads=(table.name, *table.upstream),
            needs_control=True,
        )
    if table.written_by == "index":
        yield check(
            name="matches_spans",
            description="Sampled span files have the attributes that the index lists for them.",
            run=check_attribute_index,
            samples=True,
            reads=(table.name, *table.upstream),
        )
    if table.name == TRACE_SPANS.name:
        yield check(
            name="control_schema",
            description="This release can use the Postgres schema, or migrate it.",
            run=check_control_schema,
            waivable=False,
        )
        yield check(
            name=IDENTITY_CHECK,
            description="The tables that Postgres knows are those of this lake.",
            run=check_identity,
            waivable=False,
        )
        yield check(
            name=RETENTION_CHECK,
            description="The retention settings are valid, and no change to them deletes rows.",
            run=check_retention,
            waivable=False,
        )
        yield check(
            name="erasures_finished",
            description="No delete, scrub or drop was cut short over an hour ago.",
            run=check_erasures,
            blocking=False,
            reads=(table.name,),
        )
        yield check(
            name="fast_path",
            description="Sampled traces are the same by their bounds and by the fallback scan.",
            run=check_fast_path,
            samples=True,
            reads=(table.name,),
            needs_control=True,
        )
        yield check(
            name="canary",
            description="A trace that is written through a running server is read back.",
            run=check_canary,
        )


def _costs(table: Table, latency_checks: Callable[[], "LatencyChecks"]) -> Iterator[Check]:
    check = partial(Check, asset=table.name, blocking=True, measures=True)
    if table.name == TRACE_SPANS.name:
        yield check(
            name="written_layout",
            description="On a scratch lake, this release writes partitions and files as declared.",
            run=lambda platform: latency_checks().written_layout(platform),
            waivable=False,
        )
    if kind := _SCENARIOS.get(table.name):
        yield check(
            name=f"{kind}_latency",
            description=f"On a fixed scratch lake, each {kind} keeps to its budget and baseline.",
            run=lambda platform: latency_checks().on_scratch(platform, kind),
            waivable=False,
        )
        yield check(
            name=f"live_{kind}_latency",
            description=f"On the live lake, a {kind} keeps to its budget and baseline.",
            run=lambda platform: latency_checks().on_live(platform, kind, table.name),
            samples=kind == "lookup",
            reads=(table.name, *table.upstream),
            needs_control=True,
        )
