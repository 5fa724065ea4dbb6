"""Traffic of an LLM application, and the true answers about it.

Most of its bytes are text, and most of that text repeats: every call carries its agent's system
prompt and the whole conversation so far. So it is small when stored and large when decoded.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any, Literal

import numpy as np
import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from trace_platform import times
from trace_platform.ingest.formats import tagged
from trace_platform.workloads.llm_usage import Usage
from trace_platform.workloads.traffic.spans import Attributes
from trace_platform.workloads.truth import Probe, digest

_DURATION, _STEP = 2 * times.HOUR, 5 * times.MINUTE

TraceKind = Literal["small", "chat", "large"]
"""A health check, a turn of a conversation, or a call with a document that no other call has."""

_AGENTS = (
    # Model, bytes of its system prompt, and its share of conversations.
    ("gpt-4o-mini", 10_000, 0.68),
    ("gpt-4o", 10_000, 0.30),
    ("gpt-4.1", 200_000, 0.02),
)
_OPEN_CONVERSATIONS, _MOST_TURNS = 50, 12
_QUESTION_BYTES, _ANSWER_BYTES = 150, 700
_DOCUMENT_EVERY, _DOCUMENT_BYTES = 100, 200_000
_BOOK_EVERY, _BOOK_BYTES = 10_000, 4_000_000
_FAILING_SHARE = 0.02
_BYTES_A_TOKEN = 4
_REQUEST_BYTES = 8 * 2**20
_PROBES = 400
"""About how many traces of each kind can be looked up."""


class _Prose:
    """Makes up text whose words are as unevenly used as a language's, so it compresses alike."""

    def __init__(self, seed: int) -> None:
        rng, self._numbers = random.Random(seed), np.random.default_rng(seed)
        words = ("".join(rng.choices(ascii_lowercase, k=rng.randint(2, 8))) for _ in range(20_000))
        self._words = np.array(list(words), object)

    def text(self, size: int) -> str:
        """About `size` bytes. A word's frequency is the inverse of its rank (Zipf's law)."""
        ranks = len(self._words) ** self._numbers.random(size // 6)
        return " ".join(self._words[ranks.astype(int)].tolist())


@dataclass
class _Conversation:
    id: str
    model: str
    turns_left: int
    messages: list[object] = field(default_factory=list)


class LlmTraffic:
    """Makes OTLP requests of model calls, and notes the true answers as it goes.

    The calls start evenly over the two hours before `end`. Each is a trace of two spans, and
    beside each is the one-span trace of a health check.
    """

    def __init__(self, seed: int, calls: int, end: int) -> None:
        self._seed, self._calls, self.end = seed, calls, end
        self.identity, self.trace_count = f"chats {seed} {calls} {end}", 2 * calls
        self._begin()

    def _begin(self) -> None:
        self.usage = Usage(self.end - _DURATION, self.end, _STEP)
        self.probes = defaultdict[TraceKind, list[Probe]](list)
        """Traces to look up. Their digests cover the attributes' values: see `attribute_fact`."""
        self._rng, self._prose = random.Random(self._seed), _Prose(self._seed)
        self._prompts = {model: _json(self._parts(size)) for model, size, _ in _AGENTS}
        self._open = [self._new_conversation() for _ in range(_OPEN_CONVERSATIONS)]

    def requests(self) -> Iterator[bytes]:
        """The same at each call. They come one at a time, since all may not fit in memory."""
        self._begin()
        batch, size = list[Span](), 0
        for number in range(self._calls):
            spans = self._traces(number)
            batch += spans
            size += sum(span.ByteSize() for span in spans)
            if size >= _REQUEST_BYTES or number == self._calls - 1:
                request = ExportTraceServiceRequest()
                service = request.resource_spans.add()
                service.resource.attributes.extend(
                    tagged.attributes([("service.name", "assistant")])
                )
                service.scope_spans.add(spans=batch)
                yield request.SerializeToString()
                batch, size = [], 0

    def _traces(self, number: int) -> list[Span]:
        start = self.usage.start_of(number, self._calls)
        sampled = number % max(self._calls // _PROBES, 1) == 0
        health = {"GET /healthz": {"http.route": "/healthz"}}
        spans = self._trace(start, 1000, health, "small" if sampled else None)

        kind: TraceKind | None
        if number % _DOCUMENT_EVERY == 1:
            size = _BOOK_BYTES if number % _BOOK_EVERY == 1 else _DOCUMENT_BYTES
            call, kind = self._call(start, self._new_conversation(), size), "large"
        else:
            call = self._call(start, self._next_conversation(), _QUESTION_BYTES)
            kind = "chat" if sampled else None
        turn = {"POST /chat": {"http.route": "/chat"}, "chat": call}
        micros = round(times.SECOND * self._rng.lognormvariate(0.5, 0.6))
        return spans + self._trace(start, micros, turn, kind)

    def _call(self, start: int, conversation: _Conversation, question_bytes: int) -> Attributes:
        """The attributes of the conversation's next model call."""
        conversation.messages.append({"role": "user", "parts": self._parts(question_bytes)})
        prompt, history = self._prompts[conversation.model], _json(conversation.messages)
        asked = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": conversation.model,
            "gen_ai.conversation.id": conversation.id,
            "gen_ai.system_instructions": prompt,
            "gen_ai.input.messages": history,
        }
        if self._rng.random() < _FAILING_SHARE:
            self.usage.add(start, conversation.model, calls=1, errors=1)
            return {**asked, "error.type": "RateLimitError"}
        conversation.messages.append({"role": "assistant", "parts": self._parts(_ANSWER_BYTES)})
        answer = _json(conversation.messages[-1:])
        read, written = len(prompt + history) // _BYTES_A_TOKEN, len(answer) // _BYTES_A_TOKEN
        self.usage.add(start, conversation.model, calls=1, input_tokens=read, output_tokens=written)
        return {
            **asked,
            "gen_ai.output.messages": answer,
            "gen_ai.usage.input_tokens": read,
            "gen_ai.usage.output_tokens": written,
        }

    def _trace(
        self, start: int, micros: int, named: Mapping[str, Attributes], probe: TraceKind | None
    ) -> list[Span]:
        """One span for each name, each the child of the one before."""
        trace_id, spans = self._rng.randbytes(16), list[Span]()
        for name, attributes in named.items():
            span = Span(
                trace_id=trace_id,
                span_id=self._rng.randbytes(8),
                parent_span_id=spans[-1].span_id if spans else b"",
                name=name,
                kind=Span.SPAN_KIND_CLIENT if spans else Span.SPAN_KIND_SERVER,
                start_time_unix_nano=start * 1000,
                end_time_unix_nano=(start + micros) * 1000,
                attributes=tagged.attributes(attributes.items()),
            )
            if "error.type" in attributes:
                span.status.code = Status.STATUS_CODE_ERROR
            spans.append(span)
        if probe:
            values = ([attribute_fact(*pair) for pair in each.items()] for each in named.values())
            facts = (
                (span.span_id.hex(), start * 1000, micros * 1000, span.name, attributes)
                for span, attributes in zip(spans, values, strict=True)
            )
            self.probes[probe].append(Probe(trace_id.hex(), start, digest(facts)))
        return spans

    def _next_conversation(self) -> _Conversation:
        conversation = self._open[place := self._rng.randrange(len(self._open))]
        conversation.turns_left -= 1
        if not conversation.turns_left:
            self._open[place] = self._new_conversation()
        return conversation

    def _new_conversation(self) -> _Conversation:
        [(model, _, _)] = self._rng.choices(_AGENTS, [share for _, _, share in _AGENTS])
        return _Conversation(
            self._rng.randbytes(10).hex(), model, self._rng.randint(1, _MOST_TURNS)
        )

    def _parts(self, size: int) -> list[dict[str, str]]:
        return [{"type": "text", "content": self._prose.text(size)}]


def attribute_fact(key: str, value: object) -> str:
    """What a probe's digest holds of an attribute, so that a cut or swapped message is noticed."""
    return f"{key}={value}"


def otlp_attribute_fact(attribute: Any) -> str:
    """The same, of an attribute in OTLP/JSON."""
    return attribute_fact(attribute["key"], *attribute["value"].values())


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
