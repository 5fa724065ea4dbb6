import socket
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from trace_platform.errors import InvalidInputError
from trace_platform.query.prices import costs
from trace_platform.settings import load_settings
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS

MILLION = 1_000_000


def priced(*calls, overrides=None):
    usual = {"start_time": datetime(2025, 3, 10, tzinfo=UTC), "input_tokens": MILLION}
    rows = [usual | call for call in calls]
    rows = [{"reported_input_tokens": row["input_tokens"]} | row for row in rows]
    prices = load_settings(model_prices=overrides or {}).model_prices
    return costs(pa.Table.from_pylist(rows, GEN_AI_SPANS.file_schema), prices).to_pylist()


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "deepseek", "perplexity"])
def test_costs_agree_with_the_library_across_dates_hours_and_tiers(provider):
    situations = [
        (datetime(2024, 1, 1, 3, tzinfo=UTC), 1000, None),
        (datetime(2027, 1, 1, 3, tzinfo=UTC), 200_000, None),
        (datetime(2027, 1, 1, 16, 30, tzinfo=UTC), 200_001, None),
        (datetime(2027, 1, 1, 3, tzinfo=UTC), 900_000, "flex"),
    ]
    [seller] = [each for each in get_snapshot().providers if each.id == provider]
    calls, expected = [], []
    for model in (model for model in seller.models if model.is_match(model.id.lower())):
        for moment, tokens, tier in situations:
            usage = {"input_tokens": tokens, "output_tokens": 70, "cache_read_tokens": 300}
            price = calc_price(
                Usage(**usage, cache_write_tokens=50, output_reasoning_tokens=20),
                model.id,
                provider_id=provider,
                genai_request_timestamp=moment,
                price_context=tier and {"service_tier": tier},
            )
            if price.total_price:
                expected.append(float(price.total_price))
                usage |= {"cache_creation_tokens": 50, "reasoning_tokens": 20, "service_tier": tier}
                calls.append(
                    {"provider": provider, "request_model": model.id, "start_time": moment, **usage}
                )
    assert calls
    assert priced(*calls) == pytest.approx(expected)


def test_pricing_opens_no_connection(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert priced({"request_model": "gpt-4o-2024-08-06"}) == [2.5]


def test_a_model_is_found_under_the_names_that_frameworks_give_it():
    assert (
        priced(
            {"provider": "langchain", "request_model": "GPT-4o"},
            {"request_model": "openai/gpt-4o"},
            {"provider": "azure.ai.openai", "request_model": "prod-eu", "response_model": "gpt-4o"},
        )
        == [2.5] * 3
    )


def test_what_has_no_known_price_is_null_and_not_zero():
    assert (
        priced(
            {"request_model": "ours-7b"},
            {},
            {"provider": "ollama", "request_model": "mistral-7b"},
            {"provider": "openai", "request_model": "whisper-1"},
            {"request_model": "gpt-4o", "input_tokens": None},
        )
        == [None] * 5
    )


def test_cached_tokens_are_priced_within_the_input_or_on_top_of_it():
    overrides = {"m": {"input": 10, "cache_read": 1}}
    within, on_top = (
        {"request_model": "m", "cache_read_tokens": n} for n in (500_000, 2 * MILLION)
    )
    assert priced(within, on_top, overrides=overrides) == [5.5, 12]


def test_an_override_holds_from_its_date_and_for_its_provider():
    dated = [{"input": 1, "since": "2026-01-01"}, {"input": 2, "since": "2025-01-01"}]
    calls = [
        {
            "provider": provider,
            "request_model": "gpt-4o",
            "start_time": datetime(y, 1, 1, tzinfo=UTC),
        }
        for provider, y in [("openai", 2024), ("openai", 2025), ("openai", 2026), (None, 2026)]
    ]
    assert priced(*calls, overrides={"openai/gpt-4*": dated}) == [2.5, 2, 1, 2.5]


def test_prices_come_from_the_environment_and_a_misspelt_rate_is_refused(monkeypatch):
    monkeypatch.setenv("TRACE_PLATFORM_MODEL_PRICES", '{"m": {"input": 1, "output": 2}}')
    assert load_settings().model_prices["m"][0].output == 2
    monkeypatch.setenv("TRACE_PLATFORM_MODEL_PRICES", '{"m": {"input": 1, "outptu": 2}}')
    with pytest.raises(InvalidInputError, match="TRACE_PLATFORM_MODEL_PRICES"):
        load_settings()
