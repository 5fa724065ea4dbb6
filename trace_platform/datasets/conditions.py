"""Conditions on a dataset's rows, such as `region=north`, by which rows are deleted."""

import re
from dataclasses import dataclass
from typing import cast

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.storage.scan.comparison import compare
from trace_platform.storage.scan.expressions import Compare, Expression, Operator
from trace_platform.tables.dataset_columns import type_name
from trace_platform.tables.datasets import BATCH_COLUMN, TIME_COLUMN, DatasetTable

_COMPARISON = re.compile(r"\s*([\w-]+)\s*(<=|>=|!=|=|<|>)\s*(.*?)\s*", re.DOTALL)
_IS_NULL = re.compile(r"\s*([\w-]+)\s+is\s+null\s*", re.IGNORECASE)
_SECOND_CONDITION = re.compile(r"\s(and|or)\s+[\w-]+\s*[<>!=]", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    """One test of one column. Without an operator, it is that the column is null."""

    column: str
    operator: Operator | None = None
    value: pa.Scalar | None = None

    def passed_by(self, rows: pa.Table) -> pa.ChunkedArray:
        if self.operator is None or self.value is None:
            return rows[self.column].is_null()
        return compare(rows[self.column], self.operator, self.value)

    def filters(self) -> list[Expression]:
        """What rules out files and row groups by their statistics."""
        if self.operator is None or self.value is None:
            return []
        if pa.types.is_timestamp(self.value.type):
            return [Compare(self.column, self.operator, self.value.value)]
        if pa.types.is_string(self.value.type) or pa.types.is_integer(self.value.type):
            return [Compare(self.column, self.operator, self.value.as_py())]
        return []


def parse_condition(table: DatasetTable, text: str) -> Condition:
    if not (match := _IS_NULL.fullmatch(text) or _COMPARISON.fullmatch(text)):
        raise InvalidInputError(
            f"{text[:200]!r} is not a condition. Write a column, one of = != < <= > >= and a "
            "value, like region=north; or `region is null`."
        )
    names = [*table.dataset.columns.names, TIME_COLUMN, BATCH_COLUMN]
    if (name := match[1]) not in names:
        raise InvalidInputError(
            f"{table.dataset.name} has no column {name[:200]!r}. It has {', '.join(names[:50])}."
        )
    if match.re is _IS_NULL:
        return Condition(name)
    return Condition(name, cast(Operator, match[2]), _value(table.schema.field(name), match[3]))


def _value(field: pa.Field, text: str) -> pa.Scalar:
    if pa.types.is_nested(field.type) or pa.types.is_binary(field.type):
        raise InvalidInputError(f"{field.name} is {type_name(field)}, which cannot be compared.")
    # With != a misread condition would match every row, so anything doubtful is refused.
    if not text or text[0] in "=<>" or (text[0] != '"' and _SECOND_CONDITION.search(text)):
        raise InvalidInputError(
            f"Give {field.name} one operator and one value, and each further condition on its own. "
            "Put a value that is empty or looks like a condition in double quotes."
        )
    try:
        if text[0] == '"':
            text = orjson.loads(text)
        elif len(text) > 1 and text[0] == text[-1] == "'":
            text = text[1:-1].replace("''", "'")
        if pa.types.is_timestamp(field.type):
            return pa.scalar(times.parse_time(text, times.now()), field.type)
        return pa.scalar(text).cast(field.type)
    except (ValueError, pa.ArrowException):
        raise InvalidInputError(
            f"{text[:200]!r} is not a value of {field.name}, which is {type_name(field)}."
        ) from None


def passing(rows: pa.Table, conditions: list[Condition]) -> pa.ChunkedArray:
    """For each row, whether it meets them all."""
    passed = pa.repeat(True, len(rows))
    for condition in conditions:
        passed = pc.and_(passed, condition.passed_by(rows))
    return passed
