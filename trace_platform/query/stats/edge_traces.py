"""The search that opens the traces behind an edge of the service graph."""

import json
import re
from collections.abc import Sequence

from trace_platform.derive.tables import peers


def traces_query(source: str, target: str, source_kind: str, target_kind: str) -> str:
    """TraceQL for the traces that have an edge's calls."""
    if source_kind == "queue":
        names_queue = _names(source, peers.QUEUE_SYSTEM, peers.QUEUE_NAME)
        return f"{{ {_in_service(target)} && kind = consumer && {names_queue} }}"
    sends = f"{_in_service(source)} && (kind = client || kind = producer)"
    if target_kind == "database":
        return f"{{ {sends} && {_names(target, peers.DATABASE_SYSTEM, peers.DATABASE_NAME)} }}"
    if target_kind == "queue":
        return f"{{ {sends} && {_names(target, peers.QUEUE_SYSTEM, peers.QUEUE_NAME)} }}"
    spellings = "[-_. ]?".join(re.escape(letter) for letter in peers.letters(target))
    pattern = f"(?i)(.*[./@])?{spellings}([.:/?#].*)?"
    keys = (*peers.SERVICE_NAME, *peers.HOST, *peers.URL, *peers.RPC_SERVICE, *peers.ADDRESS)
    unanswered = f"{{ {sends} && {_any_key(keys, '=~', pattern)} }}"
    if target_kind == "external":
        return unanswered
    return f"({{ {_in_service(source)} }} > {{ {_in_service(target)} }}) || {unanswered}"


def _in_service(name: str) -> str:
    return f"resource.service.name = {json.dumps(name, ensure_ascii=False)}"


def _names(peer: str, system_keys: Sequence[str], name_keys: Sequence[str]) -> str:
    """A peer is called `system/name`, or by whichever of the two its spans have."""
    system, _, name = peer.partition("/")
    by_one = _any_key([*system_keys, *name_keys], "=", peer)
    if not name:
        return by_one
    return f"({_any_key(system_keys, '=', system)} && {_any_key(name_keys, '=', name)} || {by_one})"


def _any_key(keys: Sequence[str], operator: str, value: str) -> str:
    quoted = json.dumps(value, ensure_ascii=False)
    return f"({' || '.join(f'span.{key} {operator} {quoted}' for key in keys)})"
