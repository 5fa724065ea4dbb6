"""Recording that traces have been evaluated. It is a write, but must first ask where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.evaluation.dispatch.pending import MAX_LIMIT
from trace_platform.evaluation.dispatch.states import DispatchState
from trace_platform.query.engine import Engine
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS


class Pair(BaseModel):
    """Other members are ignored, so a pending pair can be sent back as it came."""

    model_config = ConfigDict(frozen=True)

    entity_id: str
    trace_id: str
    span_count: Annotated[int, Field(ge=1)] | None = None
    """As delivered. Without it, the trace is acknowledged as it now is."""


class _Document(BaseModel):
    pairs: list[Pair]


@dataclass
class AcknowledgementReceipt:
    """The answer to an acknowledgement: how many traces it settled, and which it did not."""

    acknowledged: int = 0
    already_acknowledged: int = 0
    grown: list[dict[str, Any]] = field(default_factory=list)
    """Pairs whose trace has gained spans since it was delivered. They will be delivered again."""
    unknown: list[dict[str, Any]] = field(default_factory=list)
    """Pairs whose trace does not exist, or does not name that entity."""


def read_pairs(data: bytes) -> list[Pair]:
    try:
        return _Document.model_validate_json(data).pairs
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidInputError(
            f"{'.'.join(map(str, fault['loc'])) or 'The body'}: {fault['msg']}. "
            'Send {"pairs": [{"entity_id", "trace_id", "span_count"}]}.'
        ) from None


def acknowledge(engine: Engine, pairs: Sequence[Pair]) -> AcknowledgementReceipt:
    """One commit, or none if nothing is new."""
    if len(pairs) > MAX_LIMIT:
        raise TooLargeError(f"One request may acknowledge {MAX_LIMIT:,} pairs at most.")
    ids, receipt, now = (
        [parse_trace_id(p.trace_id) for p in pairs],
        AcknowledgementReceipt(),
        engine.clock(),
    )
    if not ids:
        return receipt
    standing = engine.run(DispatchState(trace_ids=tuple(sorted({*ids})))).rows
    candidates = {(row["entity_id"], row["trace_id"]): row for row in standing.to_pylist()}
    new = []
    for pair, trace_id in zip(pairs, ids, strict=True):
        names = {"entity_id": pair.entity_id, "trace_id": trace_id}
        if (row := candidates.get((pair.entity_id, trace_id))) is None:
            receipt.unknown.append(names)
        elif row["acknowledged"]:
            receipt.already_acknowledged += 1
        elif pair.span_count is not None and pair.span_count < row["span_count"]:
            receipt.grown.append(names)
        else:
            row.update(acknowledged=True, acknowledged_at=now)
            new.append(row)
    if new:
        engine.catalog.append(DISPATCH_ACKS, pa.Table.from_pylist(new, DISPATCH_ACKS.file_schema))
    receipt.acknowledged = len(new)
    return receipt
