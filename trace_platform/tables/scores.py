"""Scores: what evaluators and users made of traces, spans and conversations."""

import pyarrow as pa

from trace_platform.tables.declaration import (
    COMMIT_VERSION,
    TIMESTAMP,
    MaintenancePolicy,
    Merge,
    Table,
    WriterProfile,
    column,
    partition_date,
)

_TEXT = pa.string()

SCORES = Table(
    name="scores",
    description="Judgements of traces, spans and conversations: one row for each id.",
    schema=pa.schema(
        [
            column("name", _TEXT, "What was judged, like `helpful`.", nullable=False),
            column("number", pa.float64(), "The value, if it is a number."),
            column("boolean", pa.bool_(), "The value, if it is true or false."),
            column("label", _TEXT, "The value, if it is text."),
            column("trace_id", _TEXT, "32 lower-case hex digits. Null for a conversation's score."),
            column("span_id", _TEXT, "16 lower-case hex digits, for the score of one span."),
            column("conversation_id", _TEXT, "As in `gen_ai_spans`, for a conversation's score."),
            column("id", _TEXT, "As given, or else a hash of the score.", nullable=False),
            column("scored_at", TIMESTAMP, "When it was last sent.", nullable=False),
            COMMIT_VERSION,
            column("comment", _TEXT, "Free text, such as a judge's reasons."),
            partition_date("scored_date", "scored_at"),
        ]
    ),
    time_column="scored_at",
    partition_column="scored_date",
    written_by="api",
    profile=WriterProfile(
        version=1,
        reason="Statistics and searches read the scores of one name, which are adjacent, and stop "
        "short of the comments. Blooms find a trace's or a conversation's scores, and the older "
        "copy of one that is sent again.",
        sort_by=("name", "scored_at", "id"),
        row_group_rows=8192,
        target_file_rows=32_768,
        statistics=("name", "id", "scored_at", "commit_version"),
        bloom_filters=("trace_id", "conversation_id", "id"),
        encodings=tuple((name, "DELTA_LENGTH_BYTE_ARRAY") for name in ("id", "comment")),
    ),
    maintenance=MaintenancePolicy(
        reason="A save takes out the copies that it replaces in the same commit, so there is "
        "nothing to merge. It rewrites their files, which therefore stay small. Scores cannot be "
        "made again from spans, and may be the reason to keep a trace, so they do not expire.",
        merge=Merge.KEEP,
        expires=False,
    ),
)
