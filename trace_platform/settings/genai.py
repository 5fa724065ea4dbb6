from datetime import date, timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from trace_platform.settings.kinds import Duration, Group

_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(BaseModel):
    """US dollars for a million tokens. Cached tokens cost as other input unless stated."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input: _Rate
    output: _Rate = 0
    cache_read: _Rate | None = None
    cache_creation: _Rate | None = None
    cache_creation_1h: _Rate | None = None
    """For a cache that is kept an hour. By default, as `cache_creation`."""
    since: date = date.min


_Prices = Annotated[
    tuple[Price, ...], BeforeValidator(lambda one: [one] if isinstance(one, dict) else one)
]


class GenAiSettings(Group):
    """GenAI and evaluation"""

    model_prices: dict[str, _Prices] = Field(default_factory=dict)
    """Prices that replace the built-in ones, as JSON in US dollars for a million tokens:
    `{"my-model": {"input": 0.5, "output": 2}}`. They apply to past calls too."""
    max_linked_spans: int = Field(default=200_000, ge=1)
    """Once a trace has this many spans, deriving links its later ones only to spans that were
    committed with them. Counts stay exact. After a change, run `trace-platform rebuild`."""
    dispatch_quiet_period: Duration = timedelta(minutes=1)
    """How long after its last span ends a trace is offered to evaluators."""
