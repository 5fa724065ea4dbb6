"""The true calls, errors and tokens of some model calls, by model and step of time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from trace_platform import times
from trace_platform.workloads import questions
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.truth import WrongAnswerError

MEASURES = ("calls", "errors", "input_tokens", "output_tokens")
# Engines differ on which step owns a call that starts on its edge.
_OFF_THE_EDGE = 123


class Usage:
    """Sums what calls use as they are made, and checks a dashboard against those sums."""

    def __init__(self, start: int, end: int, step: int) -> None:
        self.start, self.end, self.step = start, end, step
        self.sums = defaultdict[tuple[int, str], Counter[str]](Counter)
        """Of `MEASURES`, by the start of a step and the model."""

    def start_of(self, call: int, calls: int) -> int:
        """When a call starts, if so many start evenly over the window."""
        return self.start + (self.end - self.start) * call // calls + _OFF_THE_EDGE

    def add(self, start: int, model: str, **amounts: int) -> None:
        self.sums[start // self.step * self.step, model].update(amounts)

    def check(self, rows: Iterable[Mapping[str, Any]], measures: Sequence[str] = MEASURES) -> None:
        """Each row has a `time` in microseconds, a `model` and the measures. All must be exact."""
        answer = {(row["time"], row["model"]): row for row in rows}
        for key in {*answer, *self.sums}:
            got, true = (
                {name: each.get(key, {}).get(name) or 0 for name in measures}
                for each in (answer, self.sums)
            )
            if got != true:
                raise WrongAnswerError(f"A GenAI dashboard gave {got} for {key}, not {true}.")

    def dashboard(self) -> Question:
        """The question to our own API."""
        query = questions.window(self.start, self.end)
        query |= {"step": f"{self.step // times.MINUTE}m", "group_by": "model"}
        return Question(
            f"/v1/stats/genai?{urlencode(query)}", lambda reply: self.check(rows_in(reply))
        )


def rows_in(reply: Reply) -> list[dict[str, Any]]:
    """Of our GenAI dashboard, with their times in microseconds."""
    return [
        row | {"time": times.micros(datetime.fromisoformat(row["time"]))}
        for row in reply.json()["rows"]
    ]
