"""A conversation as text."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from trace_platform.cli.output import duration, say, write_exact
from trace_platform.client.connection import Json


def print_transcript(spans: Iterable[Json]) -> None:
    """Each call sends the history again, so input that has been shown is left out."""
    shown = Counter[str]()
    for span in spans:
        if span["wrapper"] and not (span["input_messages"] or span["output_messages"]):
            continue
        heading = (
            span["start_time"],
            span["operation"],
            span["tool"] or span["model"] or span["agent"] or span["span_name"],
            duration(span["duration_ns"] or 0),
            span["error_type"] and f"failed: {span['error_type']}",
        )
        say("  ".join(filter(None, heading)))
        if span["error_message"]:
            say(textwrap.indent(span["error_message"], "    "))
        sent, answered = ([*_lines(span[f"{side}_messages"])] for side in ("input", "output"))
        lines = [*_beyond(sent, shown), *answered]
        shown |= Counter([*sent, *answered])
        for line in lines + [f"{side}: {span[side]}" for side in ("input", "output") if span[side]]:
            say(textwrap.indent(line, "    "))


def _beyond(lines: list[str], shown: Counter[str]) -> Iterator[str]:
    """A second "yes" is new, though a first one has been shown."""
    seen = Counter[str]()
    for line in lines:
        seen[line] += 1
        if seen[line] > shown[line]:
            yield line


def _lines(messages: list[Any] | None) -> Iterator[str]:
    for message in messages or ():
        if isinstance(message, dict) and isinstance(message.get("parts"), list):
            yield from (f"{message.get('role')}: {_text(part)}" for part in message["parts"])
        else:
            yield _text(message)


def _text(part: Any) -> str:
    match part:
        case {"type": "text", "content": str(text)}:
            return text
        case {"type": "tool_call", "name": name, "arguments": arguments}:
            return f"{name}({write_exact(arguments)})"
    return write_exact(part)
