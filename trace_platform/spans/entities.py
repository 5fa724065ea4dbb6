"""Conditions on the watched models and agents that spans name."""

from collections.abc import Sequence

from trace_platform.storage.scan.expressions import Attribute, Expression, Or


def names_entity(entity_id: str, keys: Sequence[str]) -> Or:
    """True of a span that has this value under one of the keys, itself or in its resource."""
    tests = (Attribute(key, "whole_text", entity_id, ("span", "resource")) for key in keys)
    return Or(tuple(tests) if entity_id else ())


def named_entity(expression: Expression, keys: Sequence[str]) -> str | None:
    """The entity that `names_entity` made this expression for, if it did."""
    match expression:
        case Or((Attribute(value=str(value)), *_)) if expression == names_entity(value, keys):
            return value
    return None
