"""Alert rules, and the YAML file that lists them."""

from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.query.traceql.language.parser import is_metrics
from trace_platform.settings.kinds import Duration, Interval

MAX_RULES = 200
MAX_FILE_BYTES = 2**20


class Rule(BaseModel):
    """A series fires once its value has been past the threshold in every step of a duration."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")
    query: str
    """TraceQL that gives time series."""
    above: float | None = Field(None, allow_inf_nan=False)
    below: float | None = Field(None, allow_inf_nan=False)
    duration: Duration = Field(timedelta(0), alias="for")
    step: Interval = timedelta(minutes=1)
    """Each value is worked out over this much time."""
    delay: Duration = timedelta(seconds=30)
    """How long after a step's end its spans are taken to have arrived."""
    labels: dict[str, str] = {}
    summary: str = ""

    @field_validator("above", "below", mode="before")
    @classmethod
    def _seconds(cls, value: object) -> object:
        """Metrics give durations in seconds, so `500ms` is 0.5."""
        if isinstance(value, bool):
            raise ValueError("must be a number or a duration")
        if isinstance(value, str) and value[-1:].isalpha() and value[:1].isdigit():
            return times.parse_duration_ns(value) / 1e9
        return value

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")
        if not is_metrics(self.query):
            raise ValueError("the query must end in a metrics function, such as `| rate()`")
        return self

    @property
    def steps(self) -> int:
        """How many steps in a row must be past the threshold."""
        return max(1, -(-self.duration // self.step))

    @property
    def threshold(self) -> str:
        return f"above {self.above:g}" if self.below is None else f"below {self.below:g}"

    def is_breached(self, value: float | None) -> bool:
        """A step with no value had no spans, and counts as zero against `below`."""
        if self.below is not None:
            return (value or 0) < self.below
        return value is not None and self.above is not None and value > self.above


class _UniqueKeys(yaml.SafeLoader):
    """YAML would otherwise keep only the last of a repeated key, such as a second `rules`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


def read_rules(path: Path) -> dict[str, Rule | InvalidInputError]:
    """Each rule by its name, or why it is wrong, so that one bad rule does not silence the rest."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} is larger than 1 MiB.")
        document = yaml.load(data, _UniqueKeys)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InvalidInputError(f"Cannot read the alert rules in {path}: {error}") from None
    entries = document.get("rules") if isinstance(document, dict) else document
    if not isinstance(entries, list) or len(entries) > MAX_RULES:
        raise InvalidInputError(f"{path} must have a list of at most {MAX_RULES} `rules`.")
    rules: dict[str, Rule | InvalidInputError] = {}
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str | int) or str(name) in rules:
            cause = "has the name of an earlier rule" if str(name) in rules else "has no name"
            rules[f"rule {number}"] = InvalidInputError(f"Rule {number} of {path} {cause}.")
        else:
            rules[str(name)] = _validated(entry)
    return rules


def _validated(entry: object) -> Rule | InvalidInputError:
    try:
        return Rule.model_validate(entry)
    except InvalidInputError as error:
        return InvalidInputError(str(error))
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
            for fault in error.errors()
        )
        return InvalidInputError("; ".join(faults))
