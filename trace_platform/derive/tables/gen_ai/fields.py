"""From the text of attributes to typed columns with one name for each thing."""

from collections.abc import Callable
from typing import Any

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.tables.gen_ai import vocabulary

_MOST_DOLLARS = 10**6
_DECIMALS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


def typed(texts: pa.Table) -> pa.Table:
    """`texts` has a column for each of the vocabulary's `KEYS`, and `span_name`."""
    columns = dict(zip(texts.column_names, texts.columns, strict=True))
    if texts["parameters"].null_count < len(texts):
        for name, members in vocabulary.INVOCATION_PARAMETERS.items():
            given = _mapped(texts["parameters"], _member(members), pa.string())
            columns[name] = pc.coalesce(columns[name], given)
    lists = {
        "finish_reasons": _mapped(columns.pop("finish_reasons"), _reasons, pa.list_(pa.string())),
        "stop_sequences": _mapped(columns.pop("stop_sequences"), _texts, pa.list_(pa.string())),
    }
    columns["stated_cost_usd"] = _mapped(columns["stated_cost_usd"], _dollars, pa.float64())
    model = pl.coalesce("request_model", "response_model")
    provider = pl.col("provider").str.to_lowercase().str.replace(vocabulary.PROVIDER_API, "")
    is_tool, is_agent = (pl.col("operation") == name for name in ("execute_tool", "invoke_agent"))
    numbers = {name: pl.col(name).cast(pl.Float64, strict=False) for name in _DECIMALS}
    rows = (
        pl.DataFrame(pa.table(columns))
        .lazy()
        .with_columns(
            *(pl.when(numbers[n].is_finite()).then(numbers[n]) for n in _DECIMALS),
            pl.col("max_tokens", "seed").str.strip_suffix(".0").cast(pl.Int64, strict=False),
            operation=_operation(model),
            provider=provider.replace(vocabulary.PROVIDERS),
            model=model,
        )
        .with_columns(
            tool=pl.coalesce("tool", pl.when(is_tool).then(pl.coalesce("step_name", "span_name"))),
            agent=pl.coalesce("agent", pl.when(is_agent).then(_agent_name())),
        )
        .collect()
        .to_arrow(compat_level=pl.CompatLevel.oldest())
    )
    for name, values in lists.items():
        rows = rows.append_column(name, values)
    return rows


def _operation(model: pl.Expr) -> pl.Expr:
    vercel = pl.col("vercel_operation").str.extract(r"([^.]+)$")
    stated = pl.coalesce("operation", "kind", vercel).str.to_lowercase()
    # Older instrumentations name no operation.
    guessed = (
        pl.when(pl.col("tool").is_not_null())
        .then(pl.lit("execute_tool"))
        .when(model.str.contains("(?i)embed"))
        .then(pl.lit("embeddings"))
        .when(model.is_not_null())
        .then(pl.lit("chat"))
    )
    stated = stated.replace(vocabulary.OPERATIONS)
    # Langfuse's plain spans are model calls too, if they name a model.
    return (
        pl.when(stated == "step")
        .then(pl.coalesce(guessed, stated))
        .otherwise(pl.coalesce(stated, guessed))
    )


def _agent_name() -> pl.Expr:
    """Some conventions name an agent by its span. In the others, that names the API."""
    is_named = pl.col("named_by_span").str.to_lowercase() == "agent"
    return pl.coalesce("step_name", pl.when(is_named).then("span_name"))


def _mapped(texts: pa.ChunkedArray, convert: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """Converts each distinct text once."""
    encoded = texts.combine_chunks().dictionary_encode()
    return pa.array([*map(convert, encoded.dictionary.to_pylist())], kind).take(encoded.indices)


def _json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _member(names: tuple[str, ...]) -> Callable[[str], str | None]:
    def find(text: str) -> str | None:
        members = document if isinstance(document := _json(text), dict) else {}
        value = next((members[name] for name in names if members.get(name) is not None), None)
        if isinstance(value, list):
            return orjson.dumps([item for item in value if isinstance(item, str)]).decode()
        return str(value) if isinstance(value, str | int | float) else None

    return find


def _dollars(text: str) -> float | None:
    """Langfuse's cost details: a total, or else its parts."""
    details = document if isinstance(document := _json(text), dict) else {}
    parts = [details["total"]] if "total" in details else [*details.values()]
    are_sound = all(isinstance(part, int | float) and 0 <= part <= _MOST_DOLLARS for part in parts)
    return float(sum(parts)) if parts and are_sound else None


def _texts(text: str) -> list[str]:
    items = _json(text)
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else [text]


def _reasons(text: str) -> list[str]:
    return [vocabulary.FINISH_REASONS.get(reason, reason) for reason in _texts(text.lower())]
