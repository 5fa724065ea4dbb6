"""The record of each erasure: enough to do it again, without the values that it erased."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.format import DELETIONS_FOLDER, UNFINISHED_FOLDER
from trace_platform.storage.store import Store

Kind = Literal["traces", "scrub", "dataset", "rows"]

_NEEDED: dict[Kind, tuple[str, ...]] = {
    "traces": ("trace_ids",),
    "scrub": ("attribute_keys",),
    "dataset": ("dataset", "registered_at"),
    "rows": ("dataset", "inserted_until"),
}


class Erasure(BaseModel):
    """One request to erase something. Records are stored, so fields may only be added."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,64}$")]
    kind: Kind = "traces"
    requested_at: AwareDatetime
    requested_by: str
    finished_at: AwareDatetime | None = None

    attribute_keys: list[str] = []
    """Those that traces were chosen by, or those that were scrubbed. Never their values."""
    trace_ids: list[str] = []
    dates: list[date] = []
    """On which the traces had spans."""
    spans: int = 0
    version: int | None = None
    """Of `trace_spans`, from which the traces or the attributes are gone."""
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    """The window of a scrub."""

    dataset: str | None = None
    registered_at: AwareDatetime | None = None
    """Tells a dropped dataset from a later one of its name."""
    inserted_until: AwareDatetime | None = None
    """No row that was inserted after this is deleted."""
    batch_conditions: list[str] = []
    """Those on the time or the batch id of an insert, which are no user's values."""
    row_hashes: list[str] | None = None
    """Of each whole row, if rows were chosen by their values."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if missing := [name for name in _NEEDED[self.kind] if not getattr(self, name)]:
            raise ValueError(f"an erasure of kind {self.kind} needs {missing[0]}")
        return self

    @property
    def key(self) -> str:
        """Where the lake keeps it once it is finished."""
        return f"{DELETIONS_FOLDER}/{self.id}.json"

    @property
    def unfinished_key(self) -> str:
        return f"{UNFINISHED_FOLDER}/{self.id}.json"


class _Export(BaseModel):
    erasures: list[Erasure]


def new_record(lake: Lake, kind: Kind, **fields: Any) -> Erasure:
    now = lake.clock()
    name = f"{now:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"
    return Erasure(id=name, kind=kind, requested_at=now, requested_by=lake.pins.reader_id, **fields)


@contextmanager
def recording(lake: Lake, record: Erasure) -> Iterator[dict[str, Any]]:
    """Keep the record among the unfinished ones unless the block ends well.

    The block may put what it has learned in the dictionary, to be added to the record.
    """
    lake.store.put(record.unfinished_key, record.model_dump_json().encode())
    learned: dict[str, Any] = {}
    yield learned
    finished = record.model_copy(
        update=learned | {"finished_at": record.finished_at or lake.clock()}
    )
    lake.store.put(record.key, finished.model_dump_json().encode())
    lake.store.delete([record.unfinished_key])


def bytes_gone_after(lake: Lake) -> datetime:
    """For rows erased now: the first vacuum after this deletes their files, unless pinned."""
    return lake.clock() + lake.settings.vacuum_grace


def has_unfinished(store: Store) -> bool:
    return bool(_keys(store, UNFINISHED_FOLDER))


def unfinished(store: Store) -> list[Erasure]:
    """The erasures that are under way or were cut short, oldest first."""
    return _read(store, _keys(store, UNFINISHED_FOLDER))


def all_records(store: Store) -> list[Erasure]:
    """Finished or not, oldest first."""
    # The unfinished are read first, so that one which finishes meanwhile is not missed.
    records = [*unfinished(store), *_read(store, _keys(store, DELETIONS_FOLDER))]
    return in_order(records)


def finished_since(store: Store, moment: datetime) -> list[Erasure]:
    """Those that were finished or applied again after a time, by the store's clock."""
    return _read(store, _keys(store, DELETIONS_FOLDER, moment))


def in_order(records: Sequence[Erasure]) -> list[Erasure]:
    """Oldest first, and each once: as it is given last."""
    latest = {record.id: record for record in records}
    return sorted(latest.values(), key=lambda record: (record.requested_at, record.id))


def to_export(records: Sequence[Erasure]) -> bytes:
    return _Export(erasures=list(records)).model_dump_json().encode() + b"\n"


def from_export(data: bytes) -> list[Erasure]:
    try:
        text = data.decode(json.detect_encoding(data), errors="replace")
        erasures = _Export.model_validate_json(text).erasures
    except ValidationError as error:
        raise InvalidInputError(
            f"That is not what `trace-platform erasures export` writes: {_cause(error)}."
        ) from None
    # An id that was edited into another spelling would match nothing, without a word.
    return in_order(
        [
            each.model_copy(update={"trace_ids": list(map(parse_trace_id, each.trace_ids))})
            for each in erasures
        ]
    )


def _keys(store: Store, folder: str, since: datetime | None = None) -> list[str]:
    keys = (each.key for each in store.list(folder) if since is None or each.modified > since)
    return [key for key in keys if key.rpartition("/")[0] == folder and key.endswith(".json")]


def _read(store: Store, keys: Sequence[str]) -> list[Erasure]:
    found = zip(keys, store.map(store.find, keys), strict=True)
    return in_order([_parsed(key, data) for key, data in found if data is not None])


def _parsed(key: str, data: bytes) -> Erasure:
    try:
        fields = orjson.loads(data)
        # The first release named a record only by its key, and finished it by giving its version.
        finished = fields["requested_at"] if fields.get("version") else None
        name = key.rpartition("/")[2].removesuffix(".json")
        return Erasure.model_validate({"id": name, "finished_at": finished} | fields)
    except (ValueError, LookupError, AttributeError) as error:
        cause = _cause(error) if isinstance(error, ValidationError) else "it is not a record"
        raise InvalidInputError(
            f"Cannot read {key} in the lake: {cause}. Restore it, or move it away."
        ) from None


def _cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
