"""What an answer says about where its rows came from."""

from typing import Any

from trace_platform import times
from trace_platform.query.planner.segments import Reason
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import note


class Provenance:
    """Records which sources one query used, for its answer, `explain` and the metrics."""

    def __init__(self) -> None:
        self._used_stored = False
        self._reasons: set[Reason] = set()
        self._complete_until: int | None = None

    def used_stored(self) -> None:
        self._used_stored = True

    def used_spans(self, reason: Reason) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            metrics.ROLLUP_FALLBACKS.labels(reason).inc()

    def stale_from(self, moment: int) -> None:
        if self._complete_until is None or moment < self._complete_until:
            self._complete_until = moment

    def metadata(self) -> dict[str, Any]:
        with_spans = "mixed" if self._used_stored else "raw"
        metadata: dict[str, Any] = {"source": with_spans if self._reasons else "rollup"}
        note(fallback_reasons=sorted(self._reasons))
        if self._complete_until is not None:
            until = times.rfc3339(times.from_micros(self._complete_until))
            metadata |= {"stale": True, "complete_until": until}
        return metadata


def unlinked_facts(spans: int) -> dict[str, Any]:
    """What an answer says if some of its spans came after their trace had `MAX_LINKED_SPANS`."""
    return {"partial": True, "unlinked_spans": spans} if spans else {}
