"""Sending alerts to Alertmanager or to a webhook."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import httpx

from trace_platform import times
from trace_platform.errors import UnavailableError

_ATTEMPTS = 3
_VALID_FOR = timedelta(minutes=10)
"""Alertmanager resolves a firing alert that it has not heard of again for so long."""


@dataclass(frozen=True)
class Alert:
    """One firing or resolved alert, in Alertmanager's terms."""

    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    link: str
    starts_at: datetime
    ends_at: datetime | None = None
    """Set once it is resolved."""


def to_alertmanager(url: str, alerts: Sequence[Alert], now: datetime) -> None:
    """It must be told of every firing alert at each evaluation, and drops the repeats itself."""
    documents = [_document(alert, alert.ends_at or now + _VALID_FOR) for alert in alerts]
    address = url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
    post_json(address, documents, "Alertmanager")


def to_webhook(url: str, alerts: Sequence[Alert]) -> None:
    documents = [_document(a, a.ends_at) | {"status": _status(a)} for a in alerts]
    lines = (
        f"{_status(a).upper()} {a.labels['alertname']}: {a.annotations['description']} {a.link}"
        for a in alerts
    )
    post_json(url, {"text": "\n".join(lines), "alerts": documents}, "The alert webhook")


def post_json(url: str, document: object, receiver: str) -> None:
    """The URL is a secret, and httpx puts it in its log and in its errors."""
    logging.getLogger("httpx").setLevel(logging.WARNING)
    problem = ""
    for _ in range(_ATTEMPTS):
        try:
            response = httpx.post(url, json=document, timeout=3)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = type(error).__name__
            continue
        if response.is_success:
            return
        problem = f"status {response.status_code}"
    raise UnavailableError(f"{receiver} did not take the alert: {problem}.")


def _status(alert: Alert) -> str:
    return "resolved" if alert.ends_at else "firing"


def _document(alert: Alert, ends_at: datetime | None) -> dict[str, object]:
    return {
        "labels": alert.labels,
        "annotations": alert.annotations,
        "generatorURL": alert.link,
        "startsAt": times.rfc3339(alert.starts_at),
        "endsAt": ends_at and times.rfc3339(ends_at),
    }
