"""The watched models and agents that spans name."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import only_keys, with_maps
from trace_platform.settings import Settings
from trace_platform.settings.query import AGENT_NAME

ENTITY_COLUMNS = ("attributes", "resource_attributes")


def entity_mentions(spans: pa.Table, keys: Sequence[str]) -> pa.Table:
    """`row` and `entity_id` for each span or resource attribute that names an entity."""
    mentions = _mentions(spans, [key for key in keys if key != AGENT_NAME])
    if AGENT_NAME in keys:
        names = _mentions(spans, [AGENT_NAME])
        has_id = pc.is_in(names["row"], mentions["row"].combine_chunks())
        mentions = pa.concat_tables([mentions, names.filter(pc.invert(has_id))])
    return mentions.filter(pc.field("entity_id") != "")


def _mentions(spans: pa.Table, keys: Sequence[str]) -> pa.Table:
    wanted = pa.array(keys, pa.string())
    pieces = [pa.table({"row": pa.array([], pa.int64()), "entity_id": pa.array([], pa.string())})]
    for name in ENTITY_COLUMNS:
        first = 0
        for chunk in spans[name].chunks:
            pairs = chunk.cast(pa.list_(chunk.type.field(0)))
            flat = pairs.flatten()
            at = pc.indices_nonzero(pc.is_in(flat.field(0), wanted))
            if len(at):
                rows = pc.add(pc.list_parent_indices(pairs).take(at), first)
                pieces.append(pa.table({"row": rows, "entity_id": flat.field(1).take(at)}))
            first += len(chunk)
    return pa.concat_tables(pieces)


def only_entities(spans: pa.Table, settings: Settings) -> pa.Table:
    """The spans without the attributes that name no entity."""
    keys = settings.entity_attributes
    return with_maps(spans, **{name: only_keys(spans[name], keys) for name in ENTITY_COLUMNS})
