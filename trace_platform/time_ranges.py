"""Sets of times, as sorted lists of half-open ranges of microseconds."""

from collections.abc import Iterable, Sequence

Range = tuple[int, int]


def merged(ranges: Iterable[Range]) -> list[Range]:
    result: list[Range] = []
    for start, end in sorted(each for each in ranges if each[0] < each[1]):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def without(ranges: Sequence[Range], holes: Iterable[Range]) -> list[Range]:
    result = list(ranges)
    for low, high in merged(holes):
        result = merged(
            part
            for start, end in result
            for part in ((start, min(end, low)), (max(start, high), end))
        )
    return result


def aligned(ranges: Iterable[Range], unit: int) -> list[Range]:
    """The whole units within the ranges."""
    return merged((-(-start // unit) * unit, end // unit * unit) for start, end in ranges)
