"""Two weeks of model calls with short messages, and what they truly cost."""

import math
import random
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform import times
from trace_platform.ingest.formats import tagged
from trace_platform.workloads.llm_usage import Usage, rows_in
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.truth import WrongAnswerError

_DURATION, _STEP = 14 * times.DAY, 6 * times.HOUR
_PRICES = {"gpt-4o": (2.5, 10), "gpt-4o-mini": (0.15, 0.6), "gpt-4.1": (2, 8), "gpt-5": (1.25, 10)}
"""List prices of a million tokens in and out."""
_AGENTS = ("support", "planner", "search", "billing", "triage")
_CALLS_A_REQUEST = 10_000
_MESSAGES = '[{{"role": "user", "parts": [{{"type": "text", "content": "{}"}}]}}]'


class CostTraffic:
    """Makes OTLP requests of calls that start evenly over the two weeks before `end`."""

    def __init__(self, seed: int, calls: int, end: int) -> None:
        self._seed, self._calls, self.end = seed, calls, end
        self.identity, self.trace_count = f"costs {seed} {calls} {end}", calls
        self.usage = Usage(end - _DURATION, end, _STEP)

    def requests(self) -> Iterator[bytes]:
        """The same at each call."""
        rng = random.Random(self._seed)
        self.usage.sums.clear()
        for first in range(0, self._calls, _CALLS_A_REQUEST):
            request = ExportTraceServiceRequest()
            service = request.resource_spans.add()
            service.resource.attributes.extend(tagged.attributes([("service.name", "assistant")]))
            spans = service.scope_spans.add().spans
            for number in range(first, min(first + _CALLS_A_REQUEST, self._calls)):
                start, model = self.usage.start_of(number, self._calls), rng.choice([*_PRICES])
                read, written = rng.randrange(100, 20_000), rng.randrange(10, 1000)
                self.usage.add(start, model, calls=1, input_tokens=read, output_tokens=written)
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
        """Usage and cost by model over the two weeks, which must be exact."""

        def check(reply: Reply) -> None:
            self.usage.check(rows := rows_in(reply))
            for row in rows:
                price_in, price_out = _PRICES[row["model"]]
                true = (row["input_tokens"] * price_in + row["output_tokens"] * price_out) / 1e6
                if not math.isclose(row["cost_usd"] or 0, true):
                    raise WrongAnswerError(f"The cost dashboard gave {row}, which cost {true}.")

        return Question(self.usage.dashboard().target, check)
