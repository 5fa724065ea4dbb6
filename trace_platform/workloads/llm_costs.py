"""Two weeks of model calls with short messages, and what they truly cost."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import urlencode

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform import times
from trace_platform.ingest.formats import tagged
from trace_platform.workloads import questions
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.truth import WrongAnswerError

DURATION = 14 * times.DAY
_STEP = 6 * times.HOUR
_PRICES = {"gpt-4o": (2.5, 10), "gpt-4o-mini": (0.15, 0.6), "gpt-4.1": (2, 8), "gpt-5": (1.25, 10)}
"""List prices of a million tokens in and out."""
_AGENTS = ("support", "planner", "search", "billing", "triage")
_CALLS_A_REQUEST = 10_000
_MESSAGES = '[{{"role": "user", "parts": [{{"type": "text", "content": "{}"}}]}}]'


class CostTraffic:
    """Makes OTLP requests of calls that start evenly over the `DURATION` before `end`."""

    def __init__(self, seed: int, calls: int, end: int) -> None:
        self.start, self.end, self._calls = end - DURATION, end, calls
        self._rng, self._microcents = random.Random(seed), Counter[tuple[int, str]]()

    def requests(self) -> Iterator[bytes]:
        rng = self._rng
        for first in range(0, self._calls, _CALLS_A_REQUEST):
            request = ExportTraceServiceRequest()
            service = request.resource_spans.add()
            service.resource.attributes.extend(tagged.attributes([("service.name", "assistant")]))
            spans = service.scope_spans.add().spans
            for number in range(first, min(first + _CALLS_A_REQUEST, self._calls)):
                start, model = self.start + DURATION * number // self._calls, rng.choice([*_PRICES])
                read, written = rng.randrange(100, 20_000), rng.randrange(10, 1000)
                cents = read * round(100 * _PRICES[model][0]) + written * round(
                    100 * _PRICES[model][1]
                )
                self._microcents[start // _STEP * _STEP, model] += cents
                attributes: dict[str, str | int] = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": "openai",
                    "gen_ai.request.model": model,
                    "gen_ai.agent.name": rng.choice(_AGENTS),
                    "user.id": f"user-{rng.randrange(5000)}",
                    "gen_ai.input.messages": _MESSAGES.format(rng.randbytes(200).hex()),
                    "gen_ai.usage.input_tokens": read,
                    "gen_ai.usage.output_tokens": written,
                }
                spans.add(
                    trace_id=rng.randbytes(16),
                    span_id=rng.randbytes(8),
                    name="chat",
                    start_time_unix_nano=start * 1000,
                    end_time_unix_nano=start * 1000 + round(1e9 * rng.lognormvariate(0.5, 0.6)),
                    attributes=tagged.attributes(attributes.items()),
                )
            yield request.SerializeToString()

    def dashboard(self) -> Question:
        """Cost by model over the two weeks, which must be exact."""

        def check(reply: Reply) -> None:
            answer = {
                (times.micros(datetime.fromisoformat(row["time"])), row["model"]): row["cost_usd"]
                for row in reply.json()["rows"]
            }
            for key in {*answer, *self._microcents}:
                got, true = answer.get(key) or 0, self._microcents[key] / 1e8
                if not math.isclose(got, true):
                    raise WrongAnswerError(f"The cost dashboard gave {got} for {key}, not {true}.")

        query = questions.window(self.start, self.end)
        query |= {"step": f"{_STEP // times.HOUR}h", "group_by": "model"}
        return Question(f"/v1/stats/genai?{urlencode(query)}", check)
