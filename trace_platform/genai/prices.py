"""What calls cost. It is worked out for each query, so a new price applies to history too.

genai-prices supplies the prices that it ships with; its updater is never started. Its calculator
takes one call at a time, so the arithmetic is done here on whole columns.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform import times
from trace_platform.settings.genai import Price
from trace_platform.tables.gen_ai_spans import TOKENS

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_NAMING = ("provider", "response_model", "request_model", "service_tier")
PRICED_BY = ("start_time", *_NAMING, *TOKENS, "reported_input_tokens")

_LIBRARY_IDS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}
_SELF_HOSTED = ("ollama", "vllm", "lmstudio", "llama.cpp")
_LONGEST_NAME = 256

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]
Overrides = Mapping[str, Sequence[Price]]


@dataclass(frozen=True)
class _Usage:
    """Tokens by the rate that they are billed at."""

    fresh: Floats
    cache_read: Floats
    cache_creation: Floats
    answer: Floats
    reasoning: Floats

    @classmethod
    def of(cls, rows: pa.Table) -> "_Usage":
        total, output, read, created, reasoning, reported = (
            rows[name].fill_null(0).to_numpy().astype(np.float64)
            for name in (*TOKENS, "reported_input_tokens")
        )
        # Input includes cached tokens by convention, but Anthropic's own count leaves them out.
        total = np.where(read + created > reported, total + read + created, total)
        read = np.minimum(read, total)
        created, reasoning = np.minimum(created, total - read), np.minimum(reasoning, output)
        return cls(total - read - created, read, created, output - reasoning, reasoning)

    def cost(self, at: Rows, prices: "ModelPrice") -> Floats | float:
        stated = {name: price for name, price in vars(prices).items() if price is not None}
        if stated and not stated.keys() & {"input_mtok", "output_mtok", "requests_kcount"}:
            return np.nan  # It is billed by something that spans do not count, such as seconds.
        total = self.fresh[at] + self.cache_read[at] + self.cache_creation[at]

        def rate(*names: str) -> Floats | float:
            price = next((stated[name] for name in names if name in stated), Decimal(0))
            if isinstance(price, Decimal):
                return float(price)
            tiers = np.searchsorted([tier.start for tier in price.tiers], total)
            return np.array([price.base, *(tier.price for tier in price.tiers)], float)[tiers]

        millionths = (
            self.fresh[at] * rate("input_mtok")
            + self.cache_read[at] * rate("cache_read_mtok", "input_mtok")
            + self.cache_creation[at] * rate("cache_write_mtok", "input_mtok")
            + self.answer[at] * rate("output_mtok")
            + self.reasoning[at] * rate("output_reasoning_mtok", "output_mtok")
        )
        return millionths / 1e6 + rate("requests_kcount") / 1e3


def costs(rows: pa.Table, overrides: Overrides) -> pa.Array:
    """US dollars for each row. Null where it counts no tokens, or its model has no known price."""
    result, usage = np.full(len(rows), np.nan), _Usage.of(rows)
    moments = rows["start_time"].cast(pa.int64()).to_numpy()
    groups = (
        pl.DataFrame(rows.select(_NAMING))
        .with_row_index()
        .filter(pl.Series(np.any([*vars(usage).values()], axis=0)))
        .group_by(_NAMING)
        .agg("index")
    )
    for (provider, *names, tier), index in zip(
        groups.select(_NAMING).rows(), groups["index"], strict=True
    ):
        at, models = index.to_numpy(), [name[:_LONGEST_NAME].lower() for name in names if name]
        provider = (provider or "")[:_LONGEST_NAME]
        if found := next(filter(None, (_find(provider, name) for name in models)), None):
            for some, prices in _periods(found, tier, at, moments):
                result[some] = usage.cost(some, prices)
        for price in _overriding(overrides, provider, models):
            some = at[moments[at] >= times.day_number(price.since) * times.DAY]
            result[some] = usage.cost(some, _as_model_price(price))
    return pa.array(result, from_pandas=True)


@functools.lru_cache(maxsize=4096)
def _find(provider: str, model: str) -> "ModelInfo | None":
    """At the provider that was named, or else at the model's maker."""
    # Importing the price list takes a third of a second, which most commands need not spend.
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    if provider in _SELF_HOSTED:
        return None
    everyone = get_snapshot().providers
    named = find_provider_by_id(everyone, _LIBRARY_IDS.get(provider, provider))
    # Routers put the maker first, as in `openai/gpt-4o`, and Google puts `models/`.
    for name in (model, model.rpartition("/")[2]):
        makers = (p for p in everyone if p.model_match and p.model_match.is_match(name))
        for seller in filter(None, (named, *makers)):
            if found := seller.find_model(name, all_providers=everyone):
                return found
    return None


def _periods(
    model: "ModelInfo", tier: str | None, at: Rows, moments: Rows
) -> Iterator[tuple[Rows, "ModelPrice"]]:
    """The rows, divided by the prices that were in force when they started."""
    dated = model.prices if isinstance(model.prices, list) else []
    constraints = [each.constraint for each in (*dated, *(model.price_variants or ()))]
    unit = times.MINUTE if any(hasattr(each, "start_time") for each in constraints) else times.DAY
    starts, period = np.unique(moments[at] // unit * unit, return_inverse=True)
    context = {"service_tier": tier} if tier else None
    in_force = [model.get_prices(times.from_micros(start), context) for start in starts.tolist()]
    distinct: list[ModelPrice] = []
    for prices in in_force:
        if prices not in distinct:
            distinct.append(prices)
    numbers = np.array([distinct.index(prices) for prices in in_force])[period]
    for number, prices in enumerate(distinct):
        yield at[numbers == number], prices


def _overriding(overrides: Overrides, provider: str, models: Sequence[str]) -> list[Price]:
    """The first matching entry's prices, oldest first."""
    names = [*models, *(f"{provider}/{model}" for model in models)]
    for pattern, prices in overrides.items():
        if any(fnmatchcase(name, pattern.lower().replace("[", "[[]")) for name in names):
            return sorted(prices, key=lambda price: price.since)
    return []


def _as_model_price(price: Price) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    rates = {
        "input_mtok": price.input,
        "output_mtok": price.output,
        "cache_read_mtok": price.cache_read,
        "cache_write_mtok": price.cache_creation,
    }
    return ModelPrice(**{name: Decimal(rate) for name, rate in rates.items() if rate is not None})
