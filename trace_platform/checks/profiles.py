"""Whether files are written as their table's profile says. Pruning depends on it."""

from collections.abc import Iterator
from itertools import pairwise

import pyarrow.parquet as pq

from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.checks.sampling import sample_files
from trace_platform.runtime import Platform
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.format import PROFILE_TAG
from trace_platform.storage.parquet.footer import Footer, read_footer
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Table, WriterProfile


def check_profile(platform: Platform, name: str) -> Verdict:
    """Every file is judged by the version that the log records, and a sample by their footers."""
    snapshot, store = platform.lake.catalog.snapshot(name), platform.lake.store
    table, version = snapshot.table, snapshot.table.profile.version
    files = sorted(snapshot.files(), key=lambda file: file.path)
    if not files:
        return skipped("the table has no files")
    unmarked = [Violation(f.path, "records no profile") for f in files if f.profile_version is None]
    others = [
        Violation(file.path, f"has profile version {file.profile_version}")
        for file in files
        if file.profile_version not in (None, version)
    ]
    current = (file for file in files if file.profile_version == version)
    sample = sample_files(current, platform.settings.gate_sample_files)
    faults = store.map(lambda file: "; ".join(_file_faults(store, table, file)), sample)
    differing = [Violation(f.path, fault) for f, fault in zip(sample, faults, strict=True) if fault]
    figures = {
        "sample_size": len(sample),
        "files": len(files),
        "footers_read": len(sample),
        "offending_files": len(unmarked) + len(differing),
        "files_of_other_versions": len(others),
    }
    maintain = f"`trace-platform maintain all --table {name}`"
    if unmarked:
        detail = (
            f"{len(unmarked):,} of {len(files):,} files were not written by trace-platform: "
            f"{unmarked[0]}. Run {maintain} to rewrite them."
        )
    elif differing:
        detail = (
            f"{len(differing):,} of {len(sample):,} sampled files differ from profile version "
            f"{version}, which they record: {differing[0]}. If the profile or the writer has "
            f"changed, raise the profile's version, and {maintain} rewrites them."
        )
    elif others:
        detail = (
            f"{len(others):,} of {len(files):,} files are not of profile version {version}: "
            f"{others[0]}. Maintenance rewrites older ones; {maintain} does so now."
        )
    else:
        detail = (
            f"All {len(files):,} files record profile version {version}, and the "
            f"{len(sample):,} footers that were read match it."
        )
    violations = [*unmarked, *differing, *others]
    return Verdict(
        passed=not violations,
        detail=detail,
        figures=figures,
        violations=violations,
        only_warns=bool(others) and not (unmarked or differing),
    )


def _file_faults(store: Store, table: Table, file: DataFile) -> list[str]:
    """A lost or damaged file is no fault of the profile: it raises, naming its own remedy."""
    footer = read_footer(store, table, file)
    if not footer.rows:
        return ["has no rows"]
    # One writer's options hold for the whole file, so its outermost row groups speak for the rest.
    metadata = footer.metadata(sorted({0, len(footer.rows) - 1}))
    faults = [*_layout_faults(table.profile, footer)]
    recorded = (metadata.metadata or {}).get(PROFILE_TAG.encode(), b"none").decode(errors="replace")
    if recorded != str(table.profile.version):
        faults.append(f"has profile version {recorded} in its footer")
    for index in range(metadata.num_row_groups):
        faults += _group_faults(table.profile, metadata.row_group(index))
    return list(dict.fromkeys(faults))


def _layout_faults(profile: WriterProfile, footer: Footer) -> Iterator[str]:
    if sum(footer.rows) > profile.target_file_rows:
        yield f"has {sum(footer.rows):,} rows, not up to {profile.target_file_rows:,}"
    sizes = footer.decoded.of(range(len(footer.rows))).tolist()
    for index, (rows, size) in enumerate(zip(footer.rows, sizes, strict=True)):
        may_be_short = (
            profile.row_group_break
            or profile.large_runs_apart
            or index == len(sizes) - 1
            or sum(sizes[max(0, index - 1) : index + 2]) > profile.row_group_stored_bytes / 2
        )
        if rows > profile.row_group_rows or (rows < profile.row_group_rows and not may_be_short):
            yield f"has a row group of {rows:,} rows, not of {profile.row_group_rows:,}"
        # The writer cuts by the sizes of rows, which leave out the bits that mark nulls.
        if rows > 1 and size > profile.row_group_bytes * 1.25:
            yield f"has a row group of {size:,} decoded bytes, over {profile.row_group_bytes:,}"
    if limits := footer.min_max.get(profile.sort_by[0]):
        ends = [end for pair in zip(*limits, strict=True) for end in pair]
        if any(later < earlier for earlier, later in pairwise(ends)):  # type: ignore[operator]
            yield f"has row groups out of {profile.sort_by[0]} order"
    if (limits := footer.min_max.get(profile.row_group_break or "")) and limits[0] != limits[1]:
        yield f"has several values of {profile.row_group_break} in one row group"


def _group_faults(profile: WriterProfile, group: pq.RowGroupMetaData) -> Iterator[str]:
    chunks = {c.path_in_schema: c for c in map(group.column, range(group.num_columns))}
    paths, encodings = list(chunks), dict(profile.encodings)
    if (order := tuple(paths[c.column_index] for c in group.sorting_columns)) != profile.sort_by:
        yield f"is sorted by {', '.join(order) or 'nothing'}, not by {', '.join(profile.sort_by)}"
    for path in sorted({*profile.statistics, *profile.bloom_filters, *encodings} - chunks.keys()):
        yield f"has no column {path}"
    for path, chunk in chunks.items():
        if chunk.compression.lower() != profile.codec:
            yield f"is compressed with {chunk.compression.lower()}, not with {profile.codec}"
        if path in profile.statistics and not chunk.is_stats_set:
            yield f"has no statistics on {path}"
        if path in profile.bloom_filters and not chunk.bloom_filter_offset:
            yield f"has no bloom filter on {path}"
        if path in encodings:
            if chunk.has_dictionary_page or encodings[path] not in chunk.encodings:
                yield f"does not encode {path} as {encodings[path]}"
        elif not chunk.has_dictionary_page and chunk.physical_type != "BOOLEAN":
            yield f"has no dictionary for {path}"
