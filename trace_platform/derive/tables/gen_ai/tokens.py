"""What each span reports of its tokens, brought to one meaning.

Libraries disagree on the names of counts, and on whether the input includes cached tokens and the
output includes reasoning. Here both always do.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.derive.tables.gen_ai import vocabulary
from trace_platform.derive.tables.gen_ai.attributes import Attributes
from trace_platform.derive.tables.gen_ai.forest import Mask
from trace_platform.tables.gen_ai_spans import TOKENS

Counts = NDArray[np.float64]
"""A row for each span and a column for each of `TOKENS`; NaN where the span says nothing."""

MAX_TOKENS = 10**10
"""A larger count on one span is a fault."""
INPUT, OUTPUT, CACHE_READ, CACHE_CREATION, REASONING, CACHE_CREATION_1H = range(len(TOKENS))
UNEXPLAINED_TOTAL = "total"
"""In `unknown_usage`: the span's total is more than the parts that it names."""

_KINDS = (*TOKENS, "cache_creation_5m_tokens", "total_tokens")
_DEEPEST_MEMBER = 4
_ENTRIES = {"row": pl.Int64, "name": pl.String, "text": pl.String}


@dataclass(frozen=True)
class Usage:
    """What some spans report."""

    counts: Counts
    unknown: pa.Array
    """For each span, the names of the counts that were not understood, or null."""


def read_usage(attributes: Attributes, *, embeds: Mask, is_gemini: Mask) -> Usage:
    """From the spans' attributes, and from the documents of usage that some of them hold."""
    rows, keys, values = attributes.pairs(lambda key: key.startswith(vocabulary.USAGE_PREFIXES))
    sources = [(pl.DataFrame([rows, keys, values], _ENTRIES), np.zeros(len(embeds), bool))]
    for key, member in vocabulary.USAGE_DOCUMENTS.items():
        if (documents := attributes.first([key])).null_count < len(documents):
            sources.append(_from_documents(documents, member))

    counts, unknown = np.full((len(embeds), len(TOKENS)), np.nan), []
    for entries, parts_are_beside in sources:
        stated, strange = _classified(entries, len(embeds))
        whole, unexplained = _whole(stated, parts_are_beside, embeds, is_gemini)
        counts = np.fmax(counts, whole)
        totals = pl.DataFrame({"row": np.flatnonzero(unexplained)})
        unknown += [strange, totals.with_columns(name=pl.lit(UNEXPLAINED_TOTAL))]
    names = pl.concat(unknown).group_by("row").agg(pl.col("name").unique().sort())
    places = np.full(len(embeds), -1)
    places[names["row"].to_numpy()] = np.arange(len(names))
    lists = names["name"].to_arrow(compat_level=pl.CompatLevel.oldest())
    return Usage(counts, lists.take(pa.array(places, mask=places < 0)))


@functools.lru_cache(maxsize=4096)
def _kind_of(name: str) -> str | None:
    """One of `_KINDS`, `repeated` for a count that adds nothing to those, or None if unknown."""
    for prefix in vocabulary.USAGE_PREFIXES:
        name = name.removeprefix(prefix)
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((kind for pattern, kind in vocabulary.COUNTS if re.search(pattern, letters)), None)


def _classified(entries: pl.DataFrame, spans: int) -> tuple[Counts, pl.DataFrame]:
    """A column for each of `_KINDS`, and the row and name of each count that fits none."""
    kinds = {name: _kind_of(name) for name in entries["name"].unique()}
    places = {name: _KINDS.index(kind) for name, kind in kinds.items() if kind in _KINDS}
    number, is_known = pl.col("number"), pl.col("place").is_not_null()
    is_sound = number.is_between(0, MAX_TOKENS).fill_null(False)
    entries = entries.with_columns(
        number=pl.col("text").cast(pl.Float64, strict=False),
        place=pl.col("name").replace_strict(places, default=None, return_dtype=pl.Int64),
    )
    known = entries.filter(is_known & is_sound)
    stated = np.full((spans, len(_KINDS)), np.nan)
    at = known["row"].to_numpy(), known["place"].to_numpy()
    np.fmax.at(stated, at, np.floor(known["number"].to_numpy()))
    is_strange = pl.col("name").is_in([name for name, kind in kinds.items() if kind is None])
    strange = entries.filter((is_known & ~is_sound) | (is_strange & (number != 0)))
    return stated, strange.select("row", "name")


def _whole(
    stated: Counts, parts_are_beside: Mask, embeds: Mask, is_gemini: Mask
) -> tuple[Counts, Mask]:
    """The counts with their parts included, and which spans' totals are still not explained."""
    given, answer, read, created, reasoning, for_an_hour, for_minutes, total = stated.T.copy()
    by_lifetime = np.nan_to_num(for_an_hour) + np.nan_to_num(for_minutes)
    created = np.where(by_lifetime > 0, np.fmax(created, by_lifetime), created)
    cached, thought = np.nan_to_num(read) + np.nan_to_num(created), np.nan_to_num(reasoning)
    given = np.where(embeds & np.isnan(given), total, given)

    # A total settles whether the parts overlap. Without one, a part that is too large does.
    gap = total - np.nan_to_num(given) - np.nan_to_num(answer)
    both = (gap >= cached + thought) | (parts_are_beside & np.isnan(total))
    cached_beside = both | (cached > given) | ((gap == cached) & ~(is_gemini & (gap == thought)))
    gap = gap - cached * cached_beside
    thought_beside = both | (thought > answer) | (gap >= thought)
    gap = gap - thought * thought_beside
    # Some libraries drop Gemini's count of thoughts, and leave them in its total.
    unnamed = is_gemini & np.isnan(reasoning) & ~np.isnan(given + answer) & (gap > 0)
    reasoning = np.where(unnamed, gap, reasoning)

    given = _including(given, cached, cached_beside)
    answer = _including(answer, np.nan_to_num(reasoning), thought_beside | unnamed)
    counts = np.column_stack([given, answer, read, created, reasoning, for_an_hour])
    return counts, (gap > 0) & ~unnamed


def _including(whole: Counts, part: Counts, is_beside: Mask) -> Counts:
    return np.where(is_beside & (part > 0), np.nan_to_num(whole) + part, whole)


def _from_documents(documents: pa.ChunkedArray, member: str) -> tuple[pl.DataFrame, Mask]:
    """The documents' counts, and which documents name parts beside the input and the output."""
    entries, parts_are_beside = list[tuple[int, str, str]](), np.zeros(len(documents), bool)
    for row, text in enumerate(documents.to_pylist()):
        if text is not None:
            document = _parsed(text)
            if not isinstance(document, dict) and not member:
                entries.append((row, "unreadable", "1"))
            for name in filter(None, member.split(".")):
                document = document.get(name) if isinstance(document, dict) else None
            if isinstance(document, dict):
                entries += ((row, name, value) for name, value in _members(document))
                parts_are_beside[row] = vocabulary.OPENAI_USAGE.isdisjoint(document)
    return pl.DataFrame(entries, _ENTRIES, orient="row"), parts_are_beside


def _parsed(text: str) -> Any:
    if text.startswith("{'"):  # LiteLLM sends Python's repr, which is slow to parse as such.
        text = text.replace("'", '"').replace("None", "null")
        text = text.replace("True", "true").replace("False", "false")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _members(document: dict[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for name, value in document.items():
        if isinstance(value, dict) and path.count(".") < _DEEPEST_MEMBER:
            yield from _members(value, f"{path}{name}.")
        elif isinstance(value, str | int | float):
            yield path + name, str(value)
