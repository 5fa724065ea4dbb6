"""The search that opens the traces behind an edge of the service graph.

It says in TraceQL what `derive/tables/peers.py` does to name the other end of a call.
"""

import json
import re
from collections.abc import Sequence

from trace_platform.derive.tables import peers

_PORT = r"(:\d+)?"
_SYSTEMS_AND_NAMES = (
    *(*peers.DATABASE_SYSTEM, *peers.DATABASE_NAME),
    *(*peers.QUEUE_SYSTEM, *peers.QUEUE_NAME),
)


def traces_query(source: str, target: str, source_kind: str, target_kind: str) -> str:
    """TraceQL for the traces that have an edge's calls."""
    if source_kind == "queue":
        return f"{{ {_in_service(target)} && kind = consumer && {_names_queue(source)} }}"
    if target_kind == "database":
        return _unanswered(source, _names(target, peers.DATABASE_SYSTEM, peers.DATABASE_NAME))
    if target_kind == "queue":
        return _unanswered(source, _names_queue(target))
    if target_kind == "external":
        return _unanswered(source, _names_host(target))
    answered = f"{{ {_in_service(source)} }} > {{ {_in_service(target)} }}"
    return f"({answered}) || ({_unanswered(source, _names_service(target))})"


def _unanswered(service: str, names_peer: str) -> str:
    """The service's calls to a peer, but for those that a traced service answered."""
    answer = f"{{ resource.service.name != {_quoted(service)} || kind = server }}"
    sends = "(kind = client || kind = producer)"
    return f"{answer} !< {{ {_in_service(service)} && {sends} && {names_peer} }}"


def _names_queue(peer: str) -> str:
    short_lived = _matches(peers.SHORT_LIVED_QUEUE, "=", "true")
    by_system = _equals(peers.QUEUE_SYSTEM, peer)
    by_both = _names(peer, peers.QUEUE_SYSTEM, peers.QUEUE_NAME)
    return f"({short_lived} && {by_system} || !{short_lived} && {by_both})"


def _names(peer: str, system_keys: Sequence[str], name_keys: Sequence[str]) -> str:
    """A database or queue is called `system/name`, or by whichever of the two its spans have."""
    nameless = f"{_none_of(name_keys)} && !{_matches(name_keys, '>=', '0')}"
    ways = [
        f"{_equals(system_keys, peer)} && {nameless}",
        f"{_equals(name_keys, peer)} && {_none_of(system_keys)}",
    ]
    system, _, name = peer.partition("/")
    if name:
        ways.append(f"{_equals(system_keys, system)} && {_equals(name_keys, name)}")
    return f"({' || '.join(ways)})"


def _names_host(host: str) -> str:
    pattern = re.escape(host)
    no_host = _none_of((*peers.HOST, *peers.URL))
    by_address = f"{no_host} && {_fits(peers.ADDRESS, pattern + _PORT)}"
    nothing_better = _none_of((*_SYSTEMS_AND_NAMES, *peers.SERVICE_NAME))
    return f"{nothing_better} && ({_has_host(pattern)} || {by_address})"


def _names_service(service: str) -> str:
    spellings = "[-_. ]*".join(re.escape(letter) for letter in peers.letters(service))
    by_host = _has_host(rf"{spellings}(\.[^.]+\.svc(\.[^:/]*)?)?")
    by_rpc = _fits(peers.RPC_SERVICE, rf"(.*\.)?{spellings}")
    by_others = f"{_none_of(peers.SERVICE_NAME)} && ({by_host} || {by_rpc})"
    by_name = _fits(peers.SERVICE_NAME, spellings)
    return f"{_none_of(_SYSTEMS_AND_NAMES)} && ({by_name} || {by_others})"


def _has_host(pattern: str) -> str:
    in_url = _fits(peers.URL, rf"[\w+.-]+://([^/?#]*@)?{pattern}{_PORT}([/?#].*)?")
    return f"({_fits(peers.HOST, pattern + _PORT)} || {_none_of(peers.HOST)} && {in_url})"


def _in_service(name: str) -> str:
    return f"resource.service.name = {_quoted(name)}"


def _equals(keys: Sequence[str], value: str) -> str:
    """A name may be stored as a number, as that of a Redis database is."""
    as_text = _matches(keys, "=", _quoted(value))
    is_number = re.fullmatch(r"0|[1-9][0-9]{0,17}", value)
    return f"({as_text} || {_matches(keys, '=', value)})" if is_number else as_text


def _fits(keys: Sequence[str], pattern: str) -> str:
    return _matches(keys, "=~", _quoted(f"(?i){pattern}"))


def _none_of(keys: Sequence[str]) -> str:
    return "!" + _matches(keys, "!=", '""')


def _matches(keys: Sequence[str], operator: str, constant: str) -> str:
    return f"({' || '.join(f'span.{key} {operator} {constant}' for key in keys)})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
