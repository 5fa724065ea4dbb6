"""Sends spans to Tempo and waits until they are in its bucket, or finds that already done."""

import hashlib
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from trace_platform.bench.peers import tempo
from trace_platform.bench.services import Services
from trace_platform.bench.usage import cpu_seconds


@dataclass(frozen=True)
class TempoInput:
    """The spans that one bucket is to hold."""

    identity: str
    """Of all that decides those spans."""
    requests: Callable[[], Iterable[bytes]]
    traces: int


@dataclass(frozen=True)
class FilledBucket:
    """A bucket in which Tempo has written and compacted its blocks."""

    name: str
    blocks: int
    bytes: int
    cpu_seconds: float

    @property
    def layout(self) -> str:
        return f"{self.blocks} block{'s' if self.blocks > 1 else ''}"


_FORMAT = TypeAdapter(FilledBucket)


def filled_bucket(
    services: Services, binary: Path, spans: TempoInput, tell: Callable[[str], None]
) -> FilledBucket:
    """It is noted in the run's folder, so that a later run there can use it again."""
    digest = hashlib.sha256(spans.identity.encode()).hexdigest()
    if (manifest := services.folder / f"tempo-{digest[:16]}.json").exists():
        tell("reusing Tempo's blocks")
        return _FORMAT.validate_json(manifest.read_bytes())
    services.store.make_bucket(name := f"tempo-{uuid.uuid4().hex[:12]}")
    with tempo.run_tempo(binary, services.store, name, services.folder) as running:
        idle = cpu_seconds(running.pid)
        tell(f"sending {spans.traces:,} traces to Tempo")
        running.receiver.send_all(spans.requests())
        tell("waiting some minutes for Tempo to write and compact its blocks")
        blocks, spent = running.settle(spans.traces)
    filled = FilledBucket(name, len(blocks), sum(block.bytes for block in blocks), spent - idle)
    (draft := manifest.with_suffix(".new")).write_bytes(_FORMAT.dump_json(filled))
    draft.replace(manifest)
    return filled
