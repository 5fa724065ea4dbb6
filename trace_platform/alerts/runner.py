"""One round of alerting: evaluate every rule, and tell of what fires and what has stopped.

The caller keeps what is firing from one round to the next. None of it is in the lake or in our
Postgres schema, so an outage of those can be alerted on too.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from trace_platform.alerts import delivery
from trace_platform.alerts.delivery import Alert
from trace_platform.alerts.evaluation import Episode, Labels, firing
from trace_platform.alerts.links import example_traces
from trace_platform.alerts.rules import Rule, read_rules
from trace_platform.errors import InvalidInputError, PlatformError, UnavailableError
from trace_platform.query.engine import Engine
from trace_platform.settings.alerts import AlertSettings
from trace_platform.storage.scan.budget import on_behalf_of

BROKEN_RULE = "TracePlatformRuleBroken"
MAX_ALERTS_A_RULE = 100
ROUND_SECONDS = 40
"""The rules that are not done by then count as broken, so that the round can still say so."""

OpenEngine = Callable[[], AbstractContextManager[Engine]]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActiveAlert:
    """An alert that is firing, with what the next round needs to know of it."""

    rule: str
    series: Labels | None
    """None for the alert that says that the rule cannot be evaluated."""
    alert: Alert


@dataclass(frozen=True)
class AlertState:
    """What one round leaves for the next. Alerts are keyed by their labels."""

    active: Mapping[str, ActiveAlert] = field(default_factory=dict)
    told_alertmanager: Mapping[str, Alert] = field(default_factory=dict)
    told_webhook: Mapping[str, Alert] = field(default_factory=dict)
    """The alerts that each receiver last heard to be firing."""


@dataclass(frozen=True)
class RuleStatus:
    """How one rule stands after a round."""

    state: Literal["quiet", "firing", "broken"]
    alerts: list[Alert]


@dataclass(frozen=True)
class Round:
    """What one round found, and what it could not deliver. The next round sends that again."""

    rules: Mapping[str, RuleStatus]
    state: AlertState
    undelivered: list[str]


def run_round(
    settings: AlertSettings, open_engine: OpenEngine, before: AlertState, now: datetime
) -> Round:
    deadline = time.monotonic() + ROUND_SECONDS
    statuses: dict[str, RuleStatus] = {}
    active: dict[str, ActiveAlert] = {}
    for name, rule in rules_of(settings).items():
        earlier = [each for each in before.active.values() if each.rule == name]
        with on_behalf_of(lambda: time.monotonic() > deadline):
            found = _evaluate(settings, open_engine, name, rule, earlier, now, deadline)
        statuses[name] = RuleStatus(_state(found), [each.alert for each in found])
        active |= {_key(each.alert): each for each in found}
    if "" in statuses:  # The file cannot be read, which says nothing of what was firing.
        active = {**before.active, **active}
    for key in active.keys() & before.active.keys():
        since = before.active[key].alert.starts_at
        active[key] = replace(active[key], alert=replace(active[key].alert, starts_at=since))
    state, undelivered = _deliver(settings, replace(before, active=active), now)
    return Round(statuses, state, undelivered)


def rules_of(settings: AlertSettings) -> dict[str, Rule | InvalidInputError]:
    """A file that cannot be read is one broken rule, with an empty name."""
    try:
        return read_rules(settings.alert_rules) if settings.alert_rules else {}
    except InvalidInputError as error:
        return {"": error}


def _evaluate(
    settings: AlertSettings,
    open_engine: OpenEngine,
    name: str,
    rule: Rule | InvalidInputError,
    earlier: list[ActiveAlert],
    now: datetime,
    deadline: float,
) -> list[ActiveAlert]:
    """A rule that cannot be evaluated keeps the alerts that it had, and gets one that says why."""
    were_firing = [each for each in earlier if each.series is not None]
    try:
        if isinstance(rule, InvalidInputError):
            raise rule
        if time.monotonic() > deadline:
            raise UnavailableError("No time was left for it.")
        with open_engine() as engine:
            found = firing(engine, rule, [each.series for each in were_firing if each.series])
    except Exception as error:
        if not isinstance(error, PlatformError):
            _log.exception("An alert rule failed")
        late = time.monotonic() > deadline
        cause = f"The rules took over {ROUND_SECONDS} seconds together." if late else str(error)
        return [*were_firing, _broken(settings, name, cause, now)]
    found.sort(key=lambda episode: episode.value, reverse=rule.below is None)
    alerts = [_firing(settings, rule, episode, now) for episode in found[:MAX_ALERTS_A_RULE]]
    if len(found) > MAX_ALERTS_A_RULE:
        cause = f"{len(found):,} series fire, and only the worst {MAX_ALERTS_A_RULE} are sent."
        alerts.append(_broken(settings, name, cause, now))
    return alerts


def _firing(settings: AlertSettings, rule: Rule, episode: Episode, now: datetime) -> ActiveAlert:
    labels = {_label_name(key): text for key, text in (*episode.labels, *rule.labels.items())}
    which = "".join(f"{key}={text} " for key, text in episode.labels)
    annotations = {
        "summary": rule.summary or rule.name,
        "description": f"{which or 'The value '}is {episode.value:.4g}, {rule.threshold}.",
        "query": rule.query,
    }
    link = example_traces(settings.pages_url, rule, episode.labels, now)
    labels = {key: text for key, text in labels.items() if text} | {"alertname": rule.name}
    return ActiveAlert(rule.name, episode.labels, Alert(labels, annotations, link, now))


def _broken(settings: AlertSettings, name: str, cause: str, now: datetime) -> ActiveAlert:
    labels = {"alertname": BROKEN_RULE, "rule": name or "the file"}
    subject = f"The alert rule {name}" if name else "The alert rules"
    annotations = {"summary": f"{subject} cannot be evaluated.", "description": cause[:1000]}
    return ActiveAlert(name, None, Alert(labels, annotations, settings.pages_url, now))


def _state(found: list[ActiveAlert]) -> Literal["quiet", "firing", "broken"]:
    if any(each.series is None for each in found):
        return "broken"
    return "firing" if found else "quiet"


def _deliver(
    settings: AlertSettings, state: AlertState, now: datetime
) -> tuple[AlertState, list[str]]:
    current = {key: each.alert for key, each in state.active.items()}
    undelivered = []

    def resolved(told: Mapping[str, Alert]) -> Iterator[Alert]:
        return (replace(alert, ends_at=now) for key, alert in told.items() if key not in current)

    try:
        alerts = [*current.values(), *resolved(state.told_alertmanager)]
        if settings.alertmanager_url and alerts:
            delivery.to_alertmanager(settings.alertmanager_url.get_secret_value(), alerts, now)
            state = replace(state, told_alertmanager=current)
    except UnavailableError as error:
        undelivered.append(str(error))
    try:
        new = (alert for key, alert in current.items() if key not in state.told_webhook)
        alerts = [*new, *resolved(state.told_webhook)]
        if settings.alert_webhook_url and alerts:
            delivery.to_webhook(settings.alert_webhook_url.get_secret_value(), alerts)
            state = replace(state, told_webhook=current)
    except UnavailableError as error:
        undelivered.append(str(error))
    return state, undelivered


def _key(alert: Alert) -> str:
    return json.dumps(alert.labels, sort_keys=True)


def _label_name(key: str) -> str:
    """As Prometheus spells it: `resource.service.name` becomes `resource_service_name`."""
    return re.sub(r"^(?=[0-9])|[^A-Za-z0-9_]", "_", key)
