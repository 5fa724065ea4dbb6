"""Scores as users send them."""

import hashlib
import json
import math
import re
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.spans.trace_ids import parse_trace_id

MAX_SCORES = 10_000
"""In one save."""
MAX_NAME_LENGTH = 128
MAX_ID_LENGTH = 512
MAX_LABEL_LENGTH = 512
MAX_COMMENT_LENGTH = 65_536
LARGEST_NUMBER = 1e100
"""So that sums of scores stay finite."""

_Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]


class Score(BaseModel):
    """One judgement of a trace, of one of its spans, or of a conversation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: _Id | None = None
    """A score that is sent with the id of a stored one replaces it."""
    name: str
    value: bool | float | str
    trace_id: str | None = None
    span_id: str | None = None
    conversation_id: _Id | None = None
    comment: Annotated[str, Field(max_length=MAX_COMMENT_LENGTH)] | None = None
    scored_at: str | None = Field(default=None, exclude=True)
    """Ignored, so that a listed score can be sent back as it came."""

    @property
    def identity(self) -> str:
        """Without an id it is a hash of the score, so that sending it again makes no double."""
        return self.id or hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]

    @field_validator("id", "conversation_id", mode="before")
    @classmethod
    def _whole_number_as_text(cls, given: object) -> object:
        return str(given) if type(given) is int else given

    @field_validator("name")
    @classmethod
    def _searchable(cls, name: str) -> str:
        name = name.strip()
        if not (re.fullmatch(f"[^=<>!]{{1,{MAX_NAME_LENGTH}}}", name) and name.isprintable()):
            raise ValueError(f"use 1 to {MAX_NAME_LENGTH} printable characters, without = < > or !")
        return name

    @field_validator("value", mode="plain", json_schema_input_type=bool | float | str)
    @classmethod
    def _of_a_known_type(cls, value: object) -> bool | float | str:
        if isinstance(value, bool) or (
            isinstance(value, str) and 0 < len(value) <= MAX_LABEL_LENGTH
        ):
            return value
        if isinstance(value, int | float) and abs(value) <= LARGEST_NUMBER and math.isfinite(value):
            return float(value)
        raise ValueError(
            f"give a number within ±{LARGEST_NUMBER:g}, true or false, "
            f"or a label of 1 to {MAX_LABEL_LENGTH} characters"
        )

    @field_validator("trace_id")
    @classmethod
    def _trace_id(cls, text: str | None) -> str | None:
        try:
            return None if text is None else parse_trace_id(text)
        except InvalidInputError as error:
            raise ValueError(str(error).rstrip(".")) from None

    @field_validator("span_id")
    @classmethod
    def _span_id(cls, text: str | None) -> str | None:
        if text is None:
            return None
        if not (digits := re.fullmatch("(?:0x)?([0-9a-f]{1,16})", text.strip().lower())):
            raise ValueError("a span id has up to 16 hex digits")
        return digits[1].zfill(16)

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if bool(self.trace_id) == bool(self.conversation_id) or (
            self.span_id and not self.trace_id
        ):
            raise ValueError("give a trace_id, a trace_id and a span_id, or else a conversation_id")
        return self


class _Document(BaseModel):
    scores: list[Score]


def read_scores(data: bytes) -> list[Score]:
    """From `{"scores": […]}`. An error names the score and the field."""
    try:
        text = data.decode(json.detect_encoding(data))
        scores = _Document.model_validate_json(text).scores
    except UnicodeDecodeError:
        raise InvalidInputError("The scores are not text in UTF-8 or UTF-16.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part)[:80] for part in fault["loc"]) or "The body"
        raise InvalidInputError(
            f"{place}: {fault['msg'].removeprefix('Value error, ')}. "
            'Send {"scores": [{"id", "trace_id", "name", "value"}]}.'
        ) from None
    if len(scores) > MAX_SCORES:
        raise TooLargeError(f"One request may hold {MAX_SCORES:,} scores at most.")
    return scores
