"""Finding the spans that describe one model call, because several libraries traced it."""

import numpy as np
import polars as pl
import pyarrow as pa

from trace_platform.derive.tables.gen_ai import vocabulary
from trace_platform.derive.tables.gen_ai.forest import Forest, Mask, Rows
from trace_platform.derive.tables.gen_ai.tokens import (
    CACHE_CREATION,
    CACHE_READ,
    INPUT,
    OUTPUT,
    REASONING,
    Counts,
)

_COLUMNS = ("link_group", "response_id", "model_name", "scope_name")


class Twins:
    """Chooses one span to stand for each call, and gives it all that the others know of tokens.

    That is the deepest among the GenAI spans, so every agent above the call still has it beneath.
    """

    def __init__(self, spans: pa.Table, forest: Forest, reported: Counts) -> None:
        """`spans` has the columns of `gen_ai_spans`, `link_group` and `model_name`."""
        self.counts = reported.copy()
        self.chosen = np.arange(len(spans))
        """For each span, the one that stands for its call."""
        self._forest, self._spans = (
            forest,
            pl.DataFrame(spans.select(_COLUMNS)).with_row_index("row"),
        )
        self._starts = spans["start_time"].cast(pa.int64()).to_numpy()
        self._ends = (
            self._starts + np.maximum(spans["duration_ns"].fill_null(0).to_numpy(), 0) // 1000
        )
        order = np.lexsort((-self._ends, self._starts, -forest.depths()))
        self._by_preference, self._preference = order, np.argsort(order)
        is_sdk = self._spans["scope_name"].str.starts_with(vocabulary.PROVIDER_SDK)
        self._is_sdk = is_sdk.fill_null(False).to_numpy()

    def find(self, *, is_model: Mask, is_errand: Mask, failed: Mask) -> None:
        self._merge(self._with_one_response(is_model))
        self._merge(self._nested(is_model, is_errand))
        self._merge(self._alike(is_model, failed))

    @property
    def are_repeats(self) -> Mask:
        return np.asarray(self.chosen != np.arange(len(self.chosen)))

    def gathered(self, values: pa.Array, *, only: Mask) -> pa.Array:
        """For some spans: its own value, or else that of another span that it stands for."""
        sources = np.full(len(self.chosen), -1)
        given = np.flatnonzero(np.asarray(values.is_valid()))
        sources[self.chosen[given]] = given
        own = given[self.chosen[given] == given]
        sources[own] = own
        return values.take(pa.array(sources, mask=(sources < 0) | ~only))

    def _with_one_response(self, is_model: Mask) -> Rows:
        """Some servers' ids are short enough to recur, so times or tokens must agree too."""
        calls = self._spans.filter(pl.Series(is_model) & pl.col("response_id").is_not_null())
        rows, firsts = _with_firsts(calls, "link_group", "response_id")
        same = self._overlap(rows, firsts) | self._agree(rows, firsts)
        return self._groups(rows[same], firsts[same])

    def _nested(self, is_model: Mask, is_errand: Mask) -> Rows:
        """A model call whose only child that reports tokens is a model call with the same ones."""
        reports = ~np.isnan(self.counts[:, INPUT])
        among = np.flatnonzero(reports | is_errand)
        parents = self._forest.among(reports | is_errand).parents
        is_child = (parents >= 0) & ~is_errand[among]
        inner, outer = among[is_child], among[parents[is_child]]
        is_only = np.bincount(outer, minlength=len(reports))[outer] == 1
        same = is_only & is_model[inner] & is_model[outer] & self._agree(inner, outer)
        return self._groups(inner[same], outer[same])

    def _alike(self, is_model: Mask, failed: Mask) -> Rows:
        """Two libraries' spans of the same time, model and tokens, wherever they lie in the trace.

        One library's alike calls are several calls, so each pairs off with one of the other's.
        """
        totals = self.counts[:, [INPUT, OUTPUT]]
        candidates = is_model & ~self.are_repeats & (failed | (totals > 0).any(axis=1))
        keys = ("link_group", "model_name", "input", "output", "failed")
        calls = (
            self._spans.with_columns(input=totals[:, 0], output=totals[:, 1], failed=failed)
            .filter(pl.Series(candidates))
            .filter(pl.col("scope_name").n_unique().over(keys) > 1)
            .with_columns(turn=pl.int_range(pl.len()).over(*keys, "scope_name"))
        )
        rows, firsts = _with_firsts(calls, *keys, "turn")
        ids = self._spans["response_id"]
        differ = (ids.gather(rows) != ids.gather(firsts)).fill_null(False).to_numpy()
        same = self._overlap(rows, firsts) & ~differ
        return self._groups(rows[same], firsts[same])

    def _overlap(self, one: Rows, other: Rows) -> Mask:
        starts, ends = self._starts, self._ends
        return np.asarray((starts[one] < ends[other]) & (starts[other] < ends[one]))

    def _agree(self, one: Rows, other: Rows) -> Mask:
        """Whether their tokens are the same, but for parts that one of them may have left out."""
        parts = np.nan_to_num(np.fmax(self.counts[one], self.counts[other]))
        gaps = np.abs(np.nan_to_num(self.counts[one]) - np.nan_to_num(self.counts[other]))
        read, created = parts[:, CACHE_READ], parts[:, CACHE_CREATION]
        inputs = [gaps[:, INPUT] == part for part in (0, read, created, read + created)]
        outputs = [gaps[:, OUTPUT] == part for part in (0, parts[:, REASONING])]
        return np.asarray(np.any(inputs, axis=0) & np.any(outputs, axis=0))

    def _groups(self, rows: Rows, others: Rows) -> Rows:
        """For each span, a number that it shares with those that these pairs lead it to."""
        links = np.full(len(self.chosen), -1)
        links[rows] = np.where(rows == others, -1, others)
        return Forest(links).nearest(links < 0)

    def _merge(self, groups: Rows) -> None:
        """Leaving parts out only lowers a count, so the greatest is the whole."""
        if np.array_equal(groups, np.arange(len(groups))):
            return
        best = np.full(len(groups), len(groups))
        np.minimum.at(best, groups, self._preference)
        chosen = self._by_preference[best[groups]]
        merged = np.full_like(self.counts, np.nan)
        np.fmax.at(merged, chosen, self.counts)
        # A library that adds up a stream's counts can overshoot the provider's own figure.
        exact = self._is_sdk & ~np.isnan(self.counts[:, OUTPUT])
        merged[chosen[exact], OUTPUT] = self.counts[exact, OUTPUT]
        self.counts, self.chosen = merged, chosen[self.chosen]


def _with_firsts(calls: pl.DataFrame, *keys: str) -> tuple[Rows, Rows]:
    """The calls' rows, and for each the first row with the same keys."""
    rows = calls.select("row", first=pl.col("row").first().over(keys)).cast(pl.Int64)
    return rows["row"].to_numpy(), rows["first"].to_numpy()
