"""Evaluates an expression on rows. Unlike pruning, this is exact."""

import functools
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.storage.scan.attributes import spans_with_attribute
from trace_platform.storage.scan.comparison import compare
from trace_platform.storage.scan.expressions import (
    And,
    Attribute,
    Between,
    Committed,
    Compare,
    Expression,
    Not,
    OneOf,
    Or,
)
from trace_platform.tables.declaration import VERSION_COLUMN


def matches(rows: pa.Table, expression: Expression) -> pa.Array | pa.ChunkedArray:
    """For each row, whether the expression is true of it. Never null."""
    match expression:
        case OneOf(column) | Between(column) | Compare(column) if pa.types.is_dictionary(
            rows[column].type
        ):
            masks = [_by_dictionary(chunk, expression) for chunk in rows[column].chunks]
            return pa.chunked_array(masks, pa.bool_())
        case OneOf(column):
            values = comparable(rows[column])
            return pc.is_in(values, expression.array.cast(values.type))
        case Between(column, low, high):
            values = comparable(rows[column])
            return pc.and_(compare(values, ">=", low), compare(values, "<", high))
        case Compare(column, operator, value):
            return compare(comparable(rows[column]), operator, value)
        case Committed(after, until):
            versions = rows[VERSION_COLUMN]
            return pc.and_(compare(versions, ">", after), compare(versions, "<=", until))
        case Attribute():
            return pa.array(spans_with_attribute(rows, expression))
        case Not(operand):
            return pc.invert(matches(rows, operand))
        case And(operands):
            masks = [matches(rows, operand) for operand in operands]
            return functools.reduce(pc.and_, masks) if masks else pa.repeat(True, len(rows))
        case Or(operands):
            masks = [matches(rows, operand) for operand in operands]
            return functools.reduce(pc.or_, masks) if masks else pa.repeat(False, len(rows))


def _by_dictionary(values: pa.DictionaryArray, leaf: OneOf | Between | Compare) -> pa.Array:
    """Tests each distinct value once."""
    passed = matches(pa.table({leaf.column: values.dictionary}), leaf).combine_chunks()
    return passed.take(values.indices).fill_null(False)


def filtered(
    rows: pa.Table, filters: Iterable[Expression], columns: Sequence[str] | None = None
) -> pa.Table:
    """The rows that pass every filter, with some of their columns or all."""
    wanted = rows if columns is None else rows.select(columns)
    if not (operands := tuple(filters)):
        return wanted
    mask = matches(rows, And(operands))
    return wanted if pc.all(mask).as_py() else wanted.filter(mask)


def comparable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times and dates as the numbers that expressions and statistics hold for them."""
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.int64())
    return values.cast(pa.int32()) if pa.types.is_date32(values.type) else values
