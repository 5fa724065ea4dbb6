"""What calls cost. It is worked out for each query, so a new price applies to history too.

genai-prices supplies the prices that it ships with; its updater is never started. Its calculator
takes one call at a time, so the arithmetic is done here on whole columns.
"""

import functools
import re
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
from trace_platform.tables.gen_ai_summary import TOKENS, billed_tokens, input_size

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_NAMING = ("provider", "response_model", "request_model", "service_tier")
PRICED_BY = ("start_time", *_NAMING, *TOKENS, "reported_input_tokens", "stated_cost_usd")

_LIBRARY_IDS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
    "azure_ai": "azure",
    "fireworks_ai": "fireworks",
}
_SELF_HOSTED = re.compile(
    "ollama|vllm|lm.?studio|llama.?cpp|llamafile|sglang|localai|triton|xinference|oobabooga|^tgi$"
)
_BEDROCK_ID = re.compile(
    r"^bedrock(_converse)?/|^arn:aws[\w-]*:bedrock:|^([a-z-]{2,6}\.)?(ai21|amazon|anthropic|cohere"
    r"|deepseek|google|meta|minimax|mistral|moonshotai|nvidia|openai|qwen|writer|xai|zai)\.[a-z]"
)
_RATES = {
    "billed_input": ("input_mtok",),
    "billed_cache_read": ("cache_read_mtok", "input_mtok"),
    "billed_cache_write": ("cache_write_mtok", "input_mtok"),
    "billed_cache_write_1h": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    "billed_output": ("output_mtok",),
    "billed_reasoning": ("output_reasoning_mtok", "output_mtok"),
}
"""For each kind of token, the price list's rates in order of preference."""
_LONGEST_NAME = 256

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]
Overrides = Mapping[str, Sequence[Price]]


@dataclass(frozen=True)
class _Usage:
    """Rows to price, each one call or the sum of several."""

    names: pa.Table
    moments: Rows
    billed: Mapping[str, Rows]
    input_size: Rows
    """Of one call. It chooses among the rates of a model that costs more for a long context."""
    calls: Rows

    def cost(self, at: Rows, prices: "ModelPrice") -> Floats | float:
        stated = {name: price for name, price in vars(prices).items() if price is not None}
        if stated and not stated.keys() & {"input_mtok", "output_mtok", "requests_kcount"}:
            return np.nan  # It is billed by something that spans do not count, such as seconds.

        def rate(*names: str) -> Floats | float:
            price = next((stated[name] for name in names if name in stated), Decimal(0))
            if isinstance(price, Decimal):
                return float(price)
            tiers = np.searchsorted([tier.start for tier in price.tiers], self.input_size[at])
            return np.array([price.base, *(tier.price for tier in price.tiers)], float)[tiers]

        millionths = sum(self.billed[kind][at] * rate(*names) for kind, names in _RATES.items())
        return millionths / 1e6 + self.calls[at] * rate("requests_kcount") / 1e3


def costs(rows: pa.Table, overrides: Overrides) -> pa.Array:
    """US dollars for each call. Null where it counts no tokens, or has no known price."""
    billed, moments = billed_tokens(rows), rows["start_time"].cast(pa.int64()).to_numpy()
    usage = _Usage(rows, moments, billed, input_size(billed), np.ones(len(rows), np.int64))
    return pa.array(_priced(usage, overrides), from_pandas=True)


def costs_of_sums(sums: pa.Table, overrides: Overrides) -> tuple[pa.Array, NDArray[np.bool_]]:
    """US dollars for each of a file's hourly sums, and which of those figures are not exact.

    One is not if its calls have different rates: a price changes within the hour, or at a size
    of input that lies among theirs.
    """
    count, starts = len(sums), sums["start_time"].cast(pa.int64()).to_numpy()
    twice = np.tile(np.arange(count), 2)
    usage = _Usage(
        sums.select([*_NAMING, "stated_cost_usd"]).take(twice),
        np.append(starts, starts + times.HOUR - 1),
        {kind: sums[kind].to_numpy()[twice] for kind in _RATES},
        np.append(sums["least_input"].to_numpy(), sums["greatest_input"].to_numpy()),
        sums["count"].to_numpy()[twice],
    )
    first, last = _priced(usage, overrides).reshape(2, count)
    return pa.array(first, from_pandas=True), ~np.isclose(first, last, 0, 0, equal_nan=True)


def _priced(usage: _Usage, overrides: Overrides) -> Floats:
    """An override comes first, then the cost that the application stated, then the price list."""
    result = usage.names["stated_cost_usd"].to_numpy().copy()
    groups = (
        pl.DataFrame(usage.names.select(_NAMING))
        .with_row_index()
        .filter(pl.Series(np.any([*usage.billed.values()], axis=0)))
        .group_by(_NAMING)
        .agg("index")
    )
    for (provider, *names, tier), index in zip(
        groups.select(_NAMING).rows(), groups["index"], strict=True
    ):
        at = index.to_numpy()
        models = tuple(name[:_LONGEST_NAME].lower() for name in names if name)
        provider = (provider or "")[:_LONGEST_NAME]
        if found := _find(provider, models):
            for some, prices in _periods(found, tier, at[np.isnan(result[at])], usage.moments):
                result[some] = usage.cost(some, prices)
        for price in _overriding(overrides, provider, models):
            some = at[usage.moments[at] >= times.day_number(price.since) * times.DAY]
            result[some] = usage.cost(some, _as_model_price(price))
    return np.asarray(result)


@functools.lru_cache(maxsize=4096)
def _find(provider: str, models: tuple[str, ...]) -> "ModelInfo | None":
    """The first of a call's model names that has a price, at whoever most likely sold the call."""
    # Importing the price list takes a third of a second, which most commands need not spend.
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    # Routers put a provider or a maker first, as in `groq/llama-3`, and Google puts `models/`.
    routes = [model.partition("/")[0] for model in models if "/" in model]
    if any(_SELF_HOSTED.search(name) for name in (provider, *routes)):
        return None
    everyone = get_snapshot().providers

    def seller(name: str) -> "Provider | None":
        return find_provider_by_id(everyone, _LIBRARY_IDS.get(name, name))

    # A Bedrock id is Bedrock's, whichever framework or maker the span names.
    offers = [(seller("aws"), m.rpartition("/")[2]) for m in models if _BEDROCK_ID.match(m)]
    for model in models:
        route, _, routed = model.partition("/")
        offers.append((seller(provider), model))
        if routed and seller(provider) is None:
            offers.append((seller(route), routed))
        for name in (model, model.rpartition("/")[2]):
            makers = (p for p in everyone if p.model_match and p.model_match.is_match(name))
            offers += ((each, name) for each in (seller(provider), *makers))
        if routed:
            offers.append((seller(route), routed))
    found = (each.find_model(name, all_providers=everyone) for each, name in offers if each)
    return next(filter(None, found), None)


def _periods(
    model: "ModelInfo", tier: str | None, at: Rows, moments: Rows
) -> Iterator[tuple[Rows, "ModelPrice"]]:
    """The rows, divided by the prices that were in force when they started."""
    dated = model.prices if isinstance(model.prices, list) else []
    constraints = [each.constraint for each in (*dated, *(model.price_variants or ()))]
    context = {"service_tier": tier} if tier else None
    if not any(constraints):  # Most models have had one price.
        yield at, model.get_prices(times.from_micros(0), context)
        return
    unit = times.MINUTE if any(hasattr(each, "start_time") for each in constraints) else times.DAY
    starts, period = np.unique(moments[at] // unit * unit, return_inverse=True)
    in_force = [model.get_prices(times.from_micros(start), context) for start in starts.tolist()]
    distinct: list[ModelPrice] = []
    for prices in in_force:
        if prices not in distinct:
            distinct.append(prices)
    numbers = np.array([distinct.index(prices) for prices in in_force], np.int64)[period]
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
        "cache_write_1h_mtok": price.cache_creation_1h,
    }
    return ModelPrice(**{name: Decimal(rate) for name, rate in rates.items() if rate is not None})
