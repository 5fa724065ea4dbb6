"""What a check is, and what it finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trace_platform.runtime import Platform


@dataclass(frozen=True)
class Offence:
    """Something that fails a check, such as a file, and why."""

    subject: str
    fault: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    passed: bool
    detail: str
    """What was found, in a sentence or two. For a failure, also what to do."""
    figures: Mapping[str, int | float] = field(default_factory=dict)
    """Dagster plots these over time."""
    offences: Sequence[Offence] = ()


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    asset: str
    """The table's name."""
    blocking: bool
    description: str
    """What holds when it passes, in one sentence."""
    run: Callable[[Platform], Verdict]
