"""What the definitions must know when they load: the tables, their first date, the alert rules."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

from trace_platform import times
from trace_platform.alerts.rules import Rule
from trace_platform.alerts.runner import rules_of
from trace_platform.derive.progress import oldest_day
from trace_platform.errors import InvalidInputError, PlatformError
from trace_platform.lake import Lake
from trace_platform.postgres import embedded
from trace_platform.runtime import open_platform
from trace_platform.settings import Settings
from trace_platform.tables import TABLES
from trace_platform.tables.declaration import Table

_LOADING_TIMEOUT = timedelta(seconds=5)
# One span with a wrong clock would otherwise give every asset decades of empty partitions.
_OLDEST = timedelta(days=5 * 365)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inventory:
    """The tables and alert rules that become assets, and the date of the first partition."""

    tables: Sequence[Table]
    first_date: date
    alert_rules: Mapping[str, Rule | InvalidInputError] = field(default_factory=dict)

    @classmethod
    def of(cls, lake: Lake) -> "Inventory":
        today = lake.clock().date()
        tables = {table.name: table for table in TABLES}
        tables |= {name: handle.table for name, handle in lake.catalog.handles.items()}
        day = oldest_day(lake.catalog, times.day_number(today - _OLDEST))
        first = today if day is None else times.from_day_number(day)
        first = min(lake.settings.dagster_first_date or first, today)
        return cls(list(tables.values()), first, rules_of(lake.settings))

    def news_since(self, loaded: "Inventory") -> list[str]:
        """What definitions that were loaded earlier do not show."""
        columns = {table.name: table.schema.names for table in loaded.tables}
        news = [
            table.name for table in self.tables if columns.get(table.name) != table.schema.names
        ]
        dropped = columns.keys() - {table.name for table in self.tables}
        news += [f"that {name} is gone" for name in sorted(dropped)]
        if self.first_date < loaded.first_date:
            news.append(f"dates from {self.first_date}")
        # As text, since two errors are never equal.
        if repr(self.alert_rules) != repr(loaded.alert_rules):
            news.append("the changed alert rules")
        return news


def take_inventory(settings: Settings) -> Inventory:
    """From the lake if it can be read, or else from the declarations. It creates nothing."""
    try:
        # Importing the definitions must not leave a Postgres running.
        if settings.postgres_url or embedded.running_url(settings.home):
            impatient = settings.model_copy(update={"store_timeout": _LOADING_TIMEOUT})
            with open_platform(impatient, "dagster", migrate=False) as platform:
                return Inventory.of(platform.lake)
    except PlatformError as error:
        _log.warning("Datasets and earlier dates will show once the lake can be read: %s", error)
    today = times.now().date()
    return Inventory(TABLES, min(settings.dagster_first_date or today, today), rules_of(settings))
