"""The types that settings are written in."""

from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter
from pydantic_settings import NoDecode

from trace_platform.errors import InvalidInputError
from trace_platform.times import parse_duration

MIB = 2**20


class Group(BaseModel):
    """Related settings. The docstring below each is its description in the reference."""

    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)


def _duration(value: object) -> object:
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except InvalidInputError as error:
        raise ValueError(str(error)) from None


def _size(value: object) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a size; write it like 4096 or 256MiB.") from None


def _names(value: object) -> object:
    return [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)]
Duration = Annotated[timedelta, Field(ge=timedelta(0)), BeforeValidator(_duration)]
Interval = Annotated[timedelta, Field(gt=timedelta(0)), BeforeValidator(_duration)]
Size = Annotated[int, Field(ge=0), BeforeValidator(_size)]
