"""Keeps the gate's canary spans out of what users see. Only a lookup or SQL shows them."""

from collections.abc import Iterable

from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.expressions import Compare, Expression, Not
from trace_platform.tables.trace_spans import CANARY_DAY, CANARY_SERVICE


def is_users_day(day: int) -> bool:
    """Canaries all start on one day of 1970, which no working clock gives a span."""
    return day != CANARY_DAY


def users_files(files: Iterable[DataFile]) -> list[DataFile]:
    """For judging a table from its log alone: the files that hold no canary."""
    return [file for file in files if is_users_day(file.day)]


def without_canaries(files: Iterable[DataFile]) -> list[Expression]:
    """Filters for a scan of these files. Other spans of the canaries' day pass them."""
    if all(is_users_day(file.day) for file in files):
        return []
    return [Not(Compare("service_name", "=", CANARY_SERVICE))]
