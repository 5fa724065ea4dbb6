"""Counting each token once, though frameworks repeat a call's usage on the spans around it."""

from dataclasses import dataclass

import numpy as np

from trace_platform.derive.tables.gen_ai.forest import Forest, Mask
from trace_platform.derive.tables.gen_ai.tokens import INPUT, Counts

_TOTALS, _DETAILS = slice(0, 2), slice(2, None)


@dataclass(frozen=True)
class Calls:
    """The GenAI spans of some whole traces."""

    forest: Forest
    reported: Counts
    is_model: Mask
    is_errand: Mask
    """A tool or an agent: work that a model may set off, but that is no part of its own usage."""
    failed: Mask


def count_once(calls: Calls) -> tuple[Counts, Mask]:
    """Each span's own tokens, and which model calls only repeat others.

    A span keeps what it reports beyond the spans beneath it, kind by kind and never below zero.
    """
    reported, parents = _with_details(calls), calls.forest.parents
    counted = np.zeros_like(reported)
    # The spare last row takes what roots hand up.
    beneath = np.zeros((len(parents) + 1, reported.shape[1]))
    direct = beneath.copy()
    """As `beneath`, without what lies in or under an errand."""
    wraps, wraps_failure = np.zeros((2, len(parents) + 1), bool)
    for level in reversed(calls.forest.levels()):
        own, above = reported[level], parents[level]
        sums_all = (np.nan_to_num(own) == beneath[level])[:, _TOTALS].all(axis=1)
        own_call = calls.is_model[level] & ~sums_all
        counted[level] = np.maximum(
            own - np.where(own_call[:, None], direct[level], beneath[level]), 0
        )
        kept, passes = np.nan_to_num(counted[level]), ~calls.is_errand[level]
        np.add.at(beneath, above, kept + beneath[level])
        np.add.at(direct, above[passes], (kept + direct[level])[passes])
        model = calls.is_model[level]
        wraps[above[passes & (model | wraps[level])]] = True
        wraps_failure[above[passes & (model & calls.failed[level] | wraps_failure[level])]] = True
    adds_nothing = ~np.nan_to_num(counted).any(axis=1) & (wraps_failure[:-1] | ~calls.failed)
    return counted, calls.is_model & wraps[:-1] & adds_nothing


def _with_details(calls: Calls) -> Counts:
    """Where only a call's wrapper knows its cached tokens, they move to the call and its price."""
    reported = calls.reported.copy()
    reports = ~np.isnan(reported[:, INPUT])
    rows, forest = np.flatnonzero(reports), calls.forest.among(reports)
    children = np.bincount(forest.parents + 1, minlength=len(rows) + 1)[1:]
    for level in forest.levels()[1:]:
        only = level[children[forest.parents[level]] == 1]
        inner, outer = rows[only], rows[forest.parents[only]]
        same = reported[inner, INPUT] == reported[outer, INPUT]
        inner, outer = inner[same], outer[same]
        reported[inner, _DETAILS] = np.fmax(reported[inner, _DETAILS], reported[outer, _DETAILS])
    return reported
