"""What a check is, and what it finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trace_platform.runtime import Platform


@dataclass(frozen=True)
class Violation:
    """Something that fails a check, such as a file, and why."""

    subject: str
    fault: str

    def __str__(self) -> str:
        return f"{self.subject} {self.fault}"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What one check found."""

    passed: bool
    detail: str
    """What was found, in a sentence or two. For a failure, also what to do."""
    figures: Mapping[str, int | float] = field(default_factory=dict)
    """Dagster plots these over time. `sample_size` is how many things the check examined."""
    violations: Sequence[Violation] = ()
    only_warns: bool = False
    """This failure blocks nothing, though others of the same check would."""
    skipped: bool = False
    """The check found nothing to examine. That blocks nothing, and proves nothing."""


def skipped(reason: str) -> Verdict:
    return Verdict(passed=True, skipped=True, detail=f"There was nothing to judge: {reason}.")


@dataclass(frozen=True, kw_only=True)
class Check:
    """One thing that must hold of a table. The gate runs it, and Dagster shows it on the asset."""

    name: str
    asset: str
    """The table's name."""
    blocking: bool
    description: str
    """What holds when it passes, in one sentence."""
    run: Callable[[Platform], Verdict]
    reads: tuple[str, ...] = ()
    """The live tables that it needs open."""
    needs_control: bool = False
    """Whether it needs the live Postgres schema, at this release's version."""
    waivable: bool = True
    """False where the fault lies in the release or its settings, so that shipping mends nothing."""
    samples: bool = False
    """Whether it examines a random sample, so that a second run may miss what the first found."""
    measures: bool = False
    """Whether it starts a server of its own to measure reads, which takes many seconds."""

    @property
    def id(self) -> str:
        return f"{self.asset}:{self.name}"
