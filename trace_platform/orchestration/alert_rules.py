"""Alert rules in Dagster: a sensor that evaluates them, and an asset that shows each one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from trace_platform import times
from trace_platform.alerts.rules import Rule
from trace_platform.alerts.runner import AlertState, OpenEngine, RuleStatus, run_round
from trace_platform.errors import InvalidInputError, PlatformError
from trace_platform.orchestration.internals import sensor_cursor
from trace_platform.orchestration.names import op_name
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.query.engine import Engine
from trace_platform.runtime import open_platform
from trace_platform.settings import Settings

Rules = Mapping[str, Rule | InvalidInputError]

_GROUP, _CHECK = "alerts", "is_quiet"
_UNREADABLE_FILE = ""
"""The name under which a round reports a file that it cannot read."""
_STORE_TIMEOUT = timedelta(seconds=10)
"""Dagster ends a tick after a minute, and the tick must live to say that the store is down."""
_REPEAT_SECONDS = 600


@dataclass(frozen=True)
class _Cursor:
    """What one tick leaves for the next."""

    alerts: AlertState = field(default_factory=AlertState)
    shown: Mapping[str, str] = field(default_factory=dict)
    """By rule, a summary of what its check last showed."""


_CURSOR = TypeAdapter(_Cursor)


def definitions(rules: Rules) -> dg.Definitions:
    return dg.Definitions(
        assets=[_spec(name, rule) for name, rule in rules.items()],
        asset_checks=[_checks(rules)] if rules else [],
        sensors=[alert_rules],
    )


@dg.sensor(
    description="Evaluates the rules in TRACE_PLATFORM_ALERT_RULES, and sends their alerts.",
    minimum_interval_seconds=60,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def alert_rules(context: dg.SensorEvaluationContext, platform: PlatformResource) -> dg.SensorResult:
    before, now = _read(context.cursor), times.now()
    with _engine_opener(platform.settings) as open_engine:
        found = run_round(platform.settings, open_engine, before.alerts, now)

    statuses = dict(found.rules)
    if _UNREADABLE_FILE in statuses:  # No rule is being evaluated, so none may look quiet.
        statuses = dict.fromkeys([*before.shown, *statuses], statuses[_UNREADABLE_FILE])
    period = int(now.timestamp()) // _REPEAT_SECONDS
    shown = {name: f"{each.state} {len(each.alerts)} {period}" for name, each in statuses.items()}
    events = [
        event
        for name, status in statuses.items()
        if shown[name] != before.shown.get(name)
        for event in _events(name, status)
    ]
    # Raising would lose the cursor, and with it what the other receiver has already been told.
    for problem in found.undelivered:
        context.log.error(problem)
    return dg.SensorResult(
        asset_events=events,
        cursor=_CURSOR.dump_json(_Cursor(found.state, shown)).decode(),
        skip_reason=" ".join([*found.undelivered, _summary(found.rules)]),
    )


@contextmanager
def _engine_opener(settings: Settings) -> Iterator[OpenEngine]:
    """Opens the lake once, when the first rule needs it. A failure to is that of every rule.

    Other sensors take turns at a lake that stays open. Alerts must not wait for them.
    """
    timeout = min(settings.store_timeout, _STORE_TIMEOUT)
    impatient = settings.model_copy(update={"store_timeout": timeout})
    opened: Engine | PlatformError | None = None
    with ExitStack() as stack:

        def open_engine() -> AbstractContextManager[Engine]:
            nonlocal opened
            if opened is None:
                try:
                    opening = open_platform(impatient, "dagster", migrate=False)
                    opened = stack.enter_context(opening).engine
                except PlatformError as error:
                    opened = error
            if isinstance(opened, PlatformError):
                raise opened
            return nullcontext(opened)

        yield open_engine


def _summary(statuses: Mapping[str, RuleStatus]) -> str:
    if _UNREADABLE_FILE in statuses:
        return statuses[_UNREADABLE_FILE].alerts[-1].annotations["description"]
    sentences = [
        f"{state.capitalize()}: {', '.join(names)}."
        for state in ("firing", "broken", "quiet")
        if (names := [name for name, status in statuses.items() if status.state == state])
    ]
    return " ".join(sentences) or "There are no rules. TRACE_PLATFORM_ALERT_RULES names their file."


def _key(name: str) -> dg.AssetKey:
    """A rule that is broken by its very name still gets an asset."""
    if name == _UNREADABLE_FILE:
        return dg.AssetKey([_GROUP, "rules_file"])
    return dg.AssetKey([_GROUP, name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else op_name(name)])


def _spec(name: str, rule: Rule | InvalidInputError) -> dg.AssetSpec:
    if isinstance(rule, InvalidInputError):
        description, metadata = "An alert rule that is not valid.", {"cause": str(rule)}
    else:
        description = rule.summary or f"An alert rule, which fires {rule.threshold}."
        metadata = {
            "query": rule.query,
            "threshold": rule.threshold,
            "for": times.format_duration(rule.steps * rule.step),
            "step": times.format_duration(rule.step),
        }
    return dg.AssetSpec(_key(name), description=description, group_name=_GROUP, metadata=metadata)


def _events(name: str, status: RuleStatus) -> list[dg.AssetObservation | dg.AssetCheckEvaluation]:
    figures: dict[str, Any] = {"state": status.state, "alerts": len(status.alerts)}
    return [
        dg.AssetObservation(_key(name), metadata=figures),
        dg.AssetCheckEvaluation(_key(name), _CHECK, **_verdict(status)),
    ]


def _verdict(status: RuleStatus) -> dict[str, Any]:
    """Dagster renders a description as Markdown, so text from spans goes in the metadata."""
    metadata: dict[str, Any] = {"alerts": len(status.alerts)}
    descriptions = [alert.annotations["description"] for alert in status.alerts]
    if status.state == "broken":
        metadata["cause"] = descriptions[-1]
    elif status.state == "firing":
        metadata["example_traces"] = dg.MetadataValue.url(status.alerts[0].link)
        metadata["series"] = dg.MetadataValue.table(
            [
                dg.TableRecord({"since": f"{alert.starts_at:%Y-%m-%d %H:%M} UTC", "series": text})
                for alert, text in zip(status.alerts, descriptions, strict=True)
            ],
            dg.TableSchema([dg.TableColumn("since"), dg.TableColumn("series")]),
        )
    return {
        "passed": status.state == "quiet",
        "severity": dg.AssetCheckSeverity.ERROR,
        "description": f"The rule is {status.state}.",
        "metadata": metadata,
    }


def _checks(rules: Rules) -> dg.AssetsDefinition:
    """They block nothing, and the gate does not know them: an incident must not stop its fix."""
    names = {_key(name): name for name in rules}
    description = "The rule can be evaluated, and no series of it is firing."

    @dg.multi_asset_check(
        specs=[dg.AssetCheckSpec(_CHECK, asset=key, description=description) for key in names],
        can_subset=True,
    )
    def alert_rule_checks(
        context: dg.AssetCheckExecutionContext, platform: PlatformResource
    ) -> Iterator[dg.AssetCheckResult]:
        """Evaluates the rules now, and sends nothing."""
        unsent = platform.settings.model_copy(
            update={"alertmanager_url": None, "alert_webhook_url": None}
        )
        # Only the cursor knows of a series that has been firing since it fell silent.
        before = _read(sensor_cursor(context.instance, alert_rules.name))
        with _engine_opener(unsent) as open_engine:
            found = run_round(unsent, open_engine, before.alerts, times.now())
        for check in context.selected_asset_check_keys:
            status = found.rules.get(names[check.asset_key]) or found.rules.get(_UNREADABLE_FILE)
            if status:
                yield dg.AssetCheckResult(asset_key=check.asset_key, **_verdict(status))

    return alert_rule_checks


def _read(cursor: str | None) -> _Cursor:
    try:
        return _CURSOR.validate_json(cursor or "{}")
    except ValidationError:  # Someone has edited it. What is firing is then sent again.
        return _Cursor()
