"""Writes docs/tables.md and docs/settings.md from the declarations. A test keeps them current."""

from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel
from pydantic_settings import BaseSettings

from trace_platform.settings import PREFIX, Settings
from trace_platform.tables import TABLES
from trace_platform.tables.datasets import declare, define
from trace_platform.tables.declaration import Table, describe
from trace_platform.times import format_duration

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Made by `make docs`. Edit the declarations, not this page. -->"
_WRITERS = {"ingest": "ingest", "derive": "deriving", "index": "indexing", "api": "the API"}
_TABLES_INTRO = """\
Each table is a Delta table at `<lake>/<name>`, at protocol reader 1 and writer 2. Dates and times
are UTC. The table property `trace_platform.format_version` gives its format, and a release refuses
a table whose `trace_platform.oldest_format_reader` is newer than it knows.

A **writer profile** says how every Parquet file of a table is written, on append and on rewrite.
Each file records the profile's version. Columns with no other encoding are dictionary-encoded.

**Control state has no profile.** Leases, bounds, reader pins and table versions are small rows that
change constantly and need transactions, so they live in Postgres and not in Parquet.
`trace-platform rebuild` makes them again from the lake.

Other engines may read any table, and append to `trace_spans`; see
[architecture](architecture.md#other-engines)."""


def tables_page() -> str:
    example = declare(define("catalog.schema.name", pa.schema([("user_id", pa.string())])))
    sections = [_table(table) for table in TABLES]
    sections.append(_table(example, "A [dataset](datasets.md), here with one column, `user_id`."))
    return _page("Tables", _TABLES_INTRO, *sections)


def settings_page() -> str:
    intro = (
        f"Each is the environment variable `{PREFIX}<NAME>`, and is checked at start. Durations "
        "are like `250ms`, `5m` or `14d`, and sizes like `256MiB`. The clouds' own variables "
        "(`AWS_*`, `GOOGLE_*`, `AZURE_*`) give credentials and endpoints, `AWS_ENDPOINT_URL` and "
        "`AWS_ALLOW_HTTP` included."
    )
    groups = [group for group in Settings.__bases__ if group is not BaseSettings]
    return _page("Settings", intro, *map(_group, groups))


def _page(title: str, *sections: str) -> str:
    return "\n\n".join([f"# {title}", _NOTICE, *sections]) + "\n"


def _grid(heading: list[str], rows: list[list[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows)
    lines = [heading, ["---"] * len(heading), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _names(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"map<{_type(kind.key_type)}, {_type(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"list<{_type(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{field.name}: {_type(field.type)}' for field in kind)}>"
    return str(kind).partition("[")[0]


def _table(table: Table, description: str = "") -> str:
    profile, policy = table.profile, table.maintenance
    source = f" from {_names(table.upstream)}" if table.upstream else ""
    breaks = f"; a new one for each `{profile.row_group_break}`" if profile.row_group_break else ""
    quicker = profile.appended_codec_level
    until_compacted = f"; {quicker} until compacted" if quicker else ""
    layout = [
        ["Partition", f"{_names(table.partition_columns)}, from `{table.time_column}`"],
        ["Sorted by", _names(profile.sort_by)],
        ["Row groups", f"{profile.row_group_rows:,} rows{breaks}"],
        ["Files", f"up to {profile.target_file_rows:,} rows of one {policy.file_span}"],
        ["Codec", f"{profile.codec} {profile.codec_level or ''}{until_compacted}"],
        ["Statistics", _names(profile.statistics)],
        ["Bloom filters", _names(profile.bloom_filters)],
        ["Encodings", ", ".join(f"`{n}` {kind}" for n, kind in profile.encodings) or "dictionary"],
        ["Compacted at", f"{policy.compact_min_files} small files"],
        ["Clustered", f"{format_duration(policy.closed_after)} after its date ends"],
        ["Rewrites", f"{policy.merge}" + (f", by {_names(policy.key)}" if policy.key else "")],
        ["Lake-wide retention", "applies" if policy.expires else "does not apply"],
    ]
    columns = [[f"`{f.name}`", f"`{_type(f.type)}`", describe(f)] for f in table.schema]
    return "\n\n".join(
        [
            f"## `{table.name}`",
            f"{description or table.description} Written by {_WRITERS[table.written_by]}{source}. "
            f"Format {table.format_version}, profile {profile.version}.",
            _grid(["Column", "Type", "Holds"], columns),
            f"**Layout.** {profile.reason}",
            f"**Maintenance.** {policy.reason}",
            _grid(["Choice", "Value"], layout),
        ]
    )


def _group(group: type[BaseModel]) -> str:
    rows = [
        [
            f"`{name.upper()}`",
            "" if field.default_factory else _default(field.default),
            field.description or "",
        ]
        for name, field in group.model_fields.items()
    ]
    return f"## {group.__doc__}\n\n{_grid(['Name', 'Default', 'Meaning'], rows)}"


def _default(value: object) -> str:
    match value:
        case None | ():
            return ""
        case timedelta():
            value = format_duration(value)
        case bool():
            value = str(value).lower()
        case int() if value and value % 2**20 == 0:
            value = f"{value // 2**20}MiB" if value % 2**30 else f"{value // 2**30}GiB"
        case tuple():
            value = ",".join(map(str, value))
    return f"`{value}`"


PAGES = {"tables.md": tables_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
