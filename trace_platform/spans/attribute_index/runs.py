"""Which span files the index covers, judged from the Delta log alone.

A *run* is the index files that were written together, for some span files of one date. A span file
never changes, so its entries are never stale: they are right, or the span file is gone.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import orjson

from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import INDEX_RUN_TAG
from trace_platform.storage.parquet.writer import StagedFile
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX


@dataclass(frozen=True, eq=False)
class Run:
    """Index files that together hold every entry of some span files."""

    files: Sequence[DataFile]
    span_files: frozenset[int]
    """By `span_file_id`."""


def span_file_id(file: DataFile) -> int:
    return file.checksum


def runs_of(index: Snapshot, day: int) -> list[Run]:
    """The usable runs of a date. No span file is in two of them.

    A run that has lost a file is not usable, nor is one that another writer profile wrote.
    """
    members = defaultdict(list)
    for file in index.partitions[day].files.values() if day in index.partitions else ():
        if file.index_run and file.profile_version == ATTRIBUTE_INDEX.profile.version:
            tag = orjson.loads(file.index_run)
            members[tag["run"]].append((file, tag))
    runs, covered = [], set[int]()
    for _, tagged_files in sorted(members.items()):
        span_files = frozenset(each for _, tag in tagged_files for each in tag["span_files"])
        if len(tagged_files) == tagged_files[0][1]["files"] and covered.isdisjoint(span_files):
            runs.append(Run([file for file, _ in tagged_files], span_files))
            covered |= span_files
    return runs


def as_run(files: Sequence[StagedFile], span_files: Collection[int]) -> list[StagedFile]:
    """The files, tagged as one run. Only the first lists the span files, to keep the log small."""
    name, tagged = uuid.uuid4().hex[:12], []
    for number, file in enumerate(files):
        listed = sorted(span_files) if number == 0 else []
        tag = orjson.dumps({"run": name, "files": len(files), "span_files": listed}).decode()
        tags = file.action["tags"] | {INDEX_RUN_TAG: tag}
        tagged.append(replace(file, action=file.action | {"tags": tags}))
    return tagged
