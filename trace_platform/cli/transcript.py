"""A conversation as text."""

import textwrap
from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa

from trace_platform import times
from trace_platform.cli.output import duration, say
from trace_platform.query.render import json_bytes, json_rows


def print_transcript(spans: pa.Table) -> None:
    """Each call sends the history again, so input that has been shown is left out."""
    shown: set[str] = set()
    for span in json_rows(spans):
        if span["wrapper"] and not (span["input_messages"] or span["output_messages"]):
            continue
        metadata = (
            times.rfc3339(span["start_time"]),
            span["operation"],
            span["tool"] or span["model"] or span["agent"] or span["span_name"],
            duration(span["duration_ns"] or 0),
            span["error_type"] and f"failed: {span['error_type']}",
        )
        say("  ".join(filter(None, metadata)))
        sent = [line for line in _lines(span["input_messages"]) if line not in shown]
        lines = [*sent, *_lines(span["output_messages"])]
        shown.update(lines)
        for line in lines + [f"{side}: {span[side]}" for side in ("input", "output") if span[side]]:
            say(textwrap.indent(line, "    "))


def _lines(messages: orjson.Fragment | None) -> Iterator[str]:
    for message in orjson.loads(json_bytes(messages)) or ():
        if isinstance(message, dict) and isinstance(message.get("parts"), list):
            yield from (f"{message.get('role')}: {_text(part)}" for part in message["parts"])
        else:
            yield _text(message)


def _text(part: Any) -> str:
    match part:
        case {"type": "text", "content": str(text)}:
            return text
        case {"type": "tool_call", "name": name, "arguments": arguments}:
            return f"{name}({json_bytes(arguments).decode()})"
    return json_bytes(part).decode()
