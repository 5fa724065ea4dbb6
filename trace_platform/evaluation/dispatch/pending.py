"""The pairs of a trace and an entity that await evaluation."""

import threading
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self
from weakref import WeakKeyDictionary

import pyarrow.compute as pc
from cachetools import LRUCache

from trace_platform import times
from trace_platform.derive.tables.trace_dispatch import DISPATCH
from trace_platform.evaluation.dispatch.states import is_quiet, quiet_since, with_acknowledged
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query
from trace_platform.query.paging import Page, require_limit
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.search.walk import steps
from trace_platform.settings import Settings
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS, TRACE_DISPATCH
from trace_platform.times import DAY, END_OF_TIME

MAX_LIMIT = 10_000
_FIRST_STEP = 30_000


class _Settled:
    """Dates with nothing left, known by their files, so that a poll need not read history."""

    def __init__(self) -> None:
        self._by_catalog = WeakKeyDictionary[Catalog, LRUCache[Hashable, int]]()
        self._lock = threading.Lock()

    def pairs(self, catalog: Catalog, state: Hashable) -> int | None:
        """How many pairs a settled date has, all acknowledged. None for any other date."""
        with self._lock:
            return self._by_catalog[catalog].get(state) if catalog in self._by_catalog else None

    def add(self, catalog: Catalog, state: Hashable, pairs: int) -> None:
        with self._lock:
            self._by_catalog.setdefault(catalog, LRUCache(50_000))[state] = pairs


_settled = _Settled()


@dataclass(frozen=True, kw_only=True)
class Pending(Query):
    """Oldest first, over all of history unless `start` is given."""

    workload = "search"

    entities: tuple[str, ...] = ()
    start: datetime | str | None = None
    """Leave out traces whose latest span began before this."""
    limit: int = 100
    cursor: str | None = None
    allow_stale: bool = False
    """Where too much is not yet derived, give the pairs that are. The rest come once it is."""
    quiet_since: int = 0
    """Filled in from the clock, so that it is part of the cache's key."""

    def resolved(self, now: datetime, settings: Settings) -> Self:
        require_limit(self.limit, MAX_LIMIT)
        start = self.start or times.from_micros(0)
        start = times.parse_time(start, now) if isinstance(start, str) else start
        return replace(self, start=start, quiet_since=quiet_since(now, settings))

    def data_version(self, view: QueryContext) -> Hashable:
        return tuple(view[name].version for name in ("trace_spans", TRACE_DISPATCH, DISPATCH_ACKS))

    def run(self, view: QueryContext) -> Answer:
        assert isinstance(self.start, datetime)
        current = DerivedTableReader(view, DISPATCH, allow_stale=self.allow_stale)
        empty = TRACE_DISPATCH.file_schema.empty_table()
        page = Page("last_start_time", ("trace_id", "entity_id"), self.limit, self.cursor, empty)
        start, end = page.remaining(times.micros(self.start), END_OF_TIME)
        seen = Counter[str]()
        # A quiet trace's spans have all begun, so later dates hold nothing.
        for day in sorted({*current.derived.partitions, *current.spans.partitions}):
            if start // DAY <= day <= min(end, self.quiet_since) // DAY and not page.is_full:
                seen += self._search(current, page, day, start)
        quiet = times.rfc3339(times.from_micros(self.quiet_since))
        metadata = {"next_cursor": page.next_cursor, "quiet_since": quiet, **current.metadata()}
        if not (len(page.rows) or self.cursor):
            metadata["why_empty"] = self._why_empty(seen, view.settings)
        return Answer(page.rows, metadata)

    def _why_empty(self, seen: Counter[str], settings: Settings) -> str:
        assert isinstance(self.start, datetime)
        if seen.total():
            period = times.format_duration(settings.dispatch_quiet_period)
            return (
                f"Nothing is pending. Acknowledged: {seen['acknowledged']:,}. Waiting until their "
                f"traces have been quiet for {period}: {seen['waiting']:,}."
            )
        since = f" since {times.rfc3339(self.start)}" if times.micros(self.start) else ""
        wanted = " or ".join(repr(each[:80]) for each in self.entities[:5]) or "an entity"
        return (
            f"No quiet trace{since} names {wanted}. A span or its resource names an entity in one "
            f"of {', '.join(settings.entity_attributes)}; TRACE_PLATFORM_ENTITY_ATTRIBUTES sets "
            "that list."
        )

    def _search(
        self, current: DerivedTableReader, page: Page, day: int, start: int
    ) -> Counter[str]:
        """Offers a date's pending pairs to the page, and counts the others by their state."""
        view, whole = current.view, (day * DAY, (day + 1) * DAY)
        files = current.data_version(*whole), view[DISPATCH_ACKS].data_version(*whole)
        state = day, hash(self.entities), files  # A hash, since the list may be long.
        if (pairs := _settled.pairs(view.catalog, state)) is not None:
            return Counter(acknowledged=pairs)
        filters = [OneOf("entity_id", self.entities)] if self.entities else []
        is_settled, seen = start <= whole[0], Counter[str]()
        for step in steps(current, max(start, whole[0]), whole[1], _FIRST_STEP, backward=False):
            every = with_acknowledged(view, current.rows(*step, *filters))
            rows = every.filter(pc.invert(every["acknowledged"])).drop_columns("acknowledged")
            quiet = rows.filter(is_quiet(rows, self.quiet_since))
            seen.update(acknowledged=len(every) - len(rows), waiting=len(rows) - len(quiet))
            is_settled = is_settled and not len(rows)
            page.offer([quiet])
            if page.is_full:
                return seen
        if is_settled and not current.metadata().get("stale"):
            _settled.add(view.catalog, state, seen["acknowledged"])
        return seen
