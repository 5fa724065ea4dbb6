"""Telling one retention policy from another, by a number that a Delta log can hold."""

import hashlib

import orjson

from trace_platform.settings import Settings


def policy_checksum(settings: Settings) -> int:
    return checksum(settings.model_dump(include={"retention", "table_retention", "keep"}))


def checksum(value: object) -> int:
    text = orjson.dumps(value, default=str, option=orjson.OPT_SORT_KEYS)
    return int.from_bytes(hashlib.sha256(text).digest()[:6])
