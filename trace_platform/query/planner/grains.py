"""Covering a window with the coarsest rollup rows that fit it."""

from collections.abc import Sequence
from dataclasses import dataclass

from trace_platform.storage.scan.expressions import And, Between, Expression, OneOf, any_of
from trace_platform.time_ranges import Range, aligned, merged, without
from trace_platform.times import HOUR, MINUTE


@dataclass(frozen=True)
class GrainCover:
    """Divides some times into whole hours and whole minutes, which rollups have rows for."""

    hours: Sequence[Range]
    minutes: Sequence[Range]
    ragged: Sequence[Range]
    """What is left, which only spans can answer."""

    @classmethod
    def of(cls, ranges: Sequence[Range], step: int | None = None) -> "GrainCover":
        """A step must be a whole number of minutes."""
        hours = [] if step and step % HOUR else aligned(ranges, HOUR)
        minutes = aligned(without(ranges, hours), MINUTE)
        return cls(hours, minutes, without(ranges, [*hours, *minutes]))

    @property
    def rolled_up(self) -> list[Range]:
        return merged([*self.hours, *self.minutes])

    def filters(self, *suffixes: str) -> list[Expression]:
        """For one scan of a rollup table, whose grains are `hour` and `minute` plus a suffix."""
        choices = [
            (
                OneOf("grain", [resolution + suffix for suffix in suffixes]),
                Between("time", start, end),
            )
            for resolution, ranges in (("hour", self.hours), ("minute", self.minutes))
            for start, end in ranges
        ]
        whole = self.rolled_up or [(0, 0)]
        return [Between("time", whole[0][0], whole[-1][1]), any_of(map(And, choices))]
