"""Which dates retention has thinned, and which dates of a derived table are therefore final.

Before retention takes traces from a date, it seals that date in each derived table that outlives
them. Sealed rows are primary data: nothing derives them again, and no late span changes them.
"""

from datetime import date

from trace_platform import times
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import HISTORY_LOST, SEALED, THINNED


def sealed_days(derived: Snapshot) -> set[int]:
    return set(numbers_by_day(derived, SEALED))


def whole_sealed_days(derived: Snapshot) -> set[int]:
    """The sealed dates that have lost no file to damage."""
    return sealed_days(derived) - numbers_by_day(derived, HISTORY_LOST).keys()


def thinned_days(spans: Snapshot) -> set[int]:
    """The dates that have only the traces that were kept, if any."""
    return set(numbers_by_day(spans, THINNED))


def transaction_for(prefix: str, day: int) -> str:
    return f"{prefix}{times.from_day_number(day)}"


def numbers_by_day(snapshot: Snapshot, prefix: str) -> dict[int, int]:
    """One kind of transaction, for the dates on which it is set."""
    return {
        times.day_number(date.fromisoformat(name.removeprefix(prefix))): number
        for name, number in snapshot.transactions.items()
        if number >= 0 and name.startswith(prefix)
    }
