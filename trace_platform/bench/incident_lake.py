"""Sends copies of a recording to a lake, or finds that already done."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.prepare import Tell, table_formats
from trace_platform.bench.scratch_lake import ScratchLake, new_name
from trace_platform.bench.server import run_server
from trace_platform.bench.services import Services
from trace_platform.bench.usage import cpu_seconds
from trace_platform.errors import ConflictError
from trace_platform.workloads.incident.copies import Copies

_MANIFEST = "questions.json"


@dataclass(frozen=True)
class FilledLake:
    """A lake that holds the copies, compacted and derived but not indexed."""

    name: str
    formats: str
    """Of the release that filled it."""
    paths: Mapping[str, Sequence[str]]
    cpu_seconds: Mapping[str, float]
    """By step."""


@dataclass(frozen=True)
class _Manifest:
    identity: str
    start_ns: int
    lake: FilledLake | None = None


_FORMAT = TypeAdapter(_Manifest)


class IncidentLake:
    """Fills the lake when it is first needed, and notes that for later runs in the folder."""

    def __init__(
        self, services: Services, recording: Sequence[bytes], count: int, tell: Tell
    ) -> None:
        self._services, self._tell = services, tell
        self._path = services.folder / _MANIFEST
        identity = hashlib.sha256(b"".join([str(count).encode(), *recording])).hexdigest()
        # Two days ago, since Tempo looks for recent spans in memory and not in its bucket.
        start = (times.micros(times.now()) // times.DAY - 2) * times.DAY
        self._manifest = _Manifest(identity, start * 1000)
        if self._path.exists():
            self._manifest = _FORMAT.validate_json(self._path.read_bytes())
        if self._manifest.identity != identity:
            raise ConflictError(
                f"{services.folder} holds copies of another scale, seed or recording. "
                "Name another folder, or delete this one."
            )
        self.copies = Copies(recording, count, self._manifest.start_ns)
        self.identity = f"{identity} {self._manifest.start_ns}"

    def open(self, open_lake: Callable[[str], ScratchLake]) -> tuple[ScratchLake, FilledLake]:
        """A kept lake loses its index again. One of another release is left, and filled anew."""
        if (filled := self._manifest.lake) and filled.formats == table_formats():
            self._tell("questions: reusing the prepared lake")
            scratch = open_lake(filled.name)
            scratch.builder.call(LakeBuilder.restore, filled.paths)
            return scratch, filled
        scratch, services = open_lake(new_name()), self._services
        postgres_before = cpu_seconds(services.postgres_pid)
        with run_server(services.environment(scratch.name, services.store)) as server:
            idle = cpu_seconds(server.pid)
            self._tell(f"questions: sending {self.copies.span_count:,} spans to the lake")
            server.send_all(self.copies.all_requests())
            spent = {"ingest": cpu_seconds(server.pid) - idle}
        for task in ("derive", "cluster", "checkpoint"):
            self._tell(f"questions: {task}")
            spent[task] = scratch.cpu_of(task)
        spent["postgres"] = cpu_seconds(services.postgres_pid) - postgres_before
        paths = scratch.builder.call(LakeBuilder.paths)
        filled = FilledLake(scratch.name, table_formats(), paths, spent)
        self._save(replace(self._manifest, lake=filled))
        return scratch, filled

    def _save(self, manifest: _Manifest) -> None:
        self._manifest = manifest
        (draft := self._path.with_suffix(".new")).write_bytes(_FORMAT.dump_json(manifest))
        draft.replace(self._path)
