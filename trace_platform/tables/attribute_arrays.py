"""Attributes whose value is an array, such as HTTP headers. Each is stored as one JSON text."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, AttributeScope

NESTED_LETTERS = (ord(stored.PLAIN_JSON), ord(stored.TYPED_JSON))


def attribute_lists(
    spans: pa.Table, scope: AttributeScope
) -> Iterator[tuple[np.ndarray, pa.MapArray, pa.StringArray]]:
    """A scope's attribute maps, with the row that each belongs to and its type letters."""
    first = 0
    for batch in spans.select(SCOPE_COLUMNS[scope]).to_batches():
        if batch.num_columns == 2:
            yield np.arange(first, first + len(batch)), batch[0], batch[1]
        elif len(items := batch[0].flatten()):
            owners = pc.list_parent_indices(batch[0]).to_numpy() + first
            yield owners, items.field("attributes"), items.field("attribute_types")
        first += len(batch)


def array_of(text: str) -> str:
    """The stored text of an array that holds this string alone."""
    return json.dumps([text], ensure_ascii=False)


def elements(text: str, letter: str) -> list[tuple[str, str]]:
    """The text and type letter of each single value in a stored array. A map has none."""
    try:
        value: Any = stored.to_otlp_json(text, letter)
    except (ValueError, TypeError, RecursionError):  # Another tool wrote it.
        return []
    found = []
    for element in value.get("arrayValue", {}).get("values", ()):
        match element:
            case {"stringValue": string}:
                found.append((string, stored.STRING))
            case {"intValue": digits} if -(2**63) <= int(digits) < 2**63:
                found.append((digits, stored.INTEGER))
            case {"doubleValue": number}:
                found.append((str(float(number)).removesuffix(".0"), stored.DOUBLE))
            case {"boolValue": truth}:
                found.append((str(truth).lower(), stored.BOOLEAN))
            case {"bytesValue": encoded}:
                found.append((encoded, stored.BYTES))
    return found
