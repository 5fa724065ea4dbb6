"""Every name of our own that is stored in the lake. Stored data depends on each: never change one.

The columns of each table are declared in `tables/`, and so are the keys that a single table adds to
its Parquet footers, such as `gen_ai_summary.HOURLY_CALLS_KEY`.
"""

PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 2}
"""The Delta protocol that we write, and the newest that we work with."""

# Properties of a table.

FORMAT_PROPERTY = "trace_platform.format_version"
OLDEST_READER_PROPERTY = "trace_platform.oldest_format_reader"
"""The oldest format version whose release can still use the table."""
SEALED_FORMATS = {"span_metrics": 2, "service_edges": 2, "gen_ai_spans": 2}
"""The tables whose dates can be sealed, and the oldest reader of each once one is. An older release
would derive such a date again from the few spans that are left. A table's next `format_version`
must be above this."""
DATASET_REVISION_PROPERTY = "trace_platform.dataset_revision"
"""The revision of a dataset that its Delta schema shows."""

# Tags on an `add` action. `DataFile` says what each holds.

VERSION_TAG = "trace_platform.version"
PROFILE_TAG = "trace_platform.profile"
TAIL_TAG = "trace_platform.tail_bytes"
REWRITES_TAG = "trace_platform.rewrites"
DECODED_TAG = "trace_platform.decoded_bytes"
INDEX_RUN_TAG = "trace_platform.index_run"

# Delta's application transactions: numbers by name, which are committed together with rows.

COVERS = "trace_platform.covers"
"""Of a derived table: the version of its upstream table that its rows reflect."""
COVERS_IN_FORMAT = "trace_platform.covers_in_format/"
"""With a format version: `COVERS` as the last derive run of that version left it."""
OUTDATED_BEFORE = "trace_platform.outdated_before"
"""A day's number. Earlier dates of a derived table still have the rows of an older format."""
PLANNED_FROM = "trace_platform.planned_from"
"""A derived table's transaction: its own version when its last derive run began. That run has
replaced whatever other tools had changed in the table by then."""
ERASED = "trace_platform.erased/"
"""With a date, the transaction that holds the version in which that date last lost rows."""
UNKNOWN_TRACES_ERASED = "trace_platform.unknown_traces_erased"
"""The last version that took away spans of unknown traces, which may have spans on any date."""
SEALED = "trace_platform.sealed/"
"""With a date, of a derived table: the version of `trace_spans` as of which that date's rows are
final, or -1 once they have expired."""
HISTORY_LOST = "trace_platform.history_lost/"
"""With a sealed date: the version in which `repair` dropped some of its rows."""
MESSAGES_CHECKED = "trace_platform.messages_checked/"
"""With a sealed date: a version of `trace_spans` that has the spans of all its messages."""
THINNED = "trace_platform.thinned/"
"""With a date, of `trace_spans`: the last version in which retention took some of its traces."""
LAST_ARRIVAL = "trace_platform.last_arrival/"
"""With a thinned date, of `trace_spans`: the last version that had brought it a span by then."""
RETENTION_POLICY = "trace_platform.retention_policy"
"""Of `trace_spans`: a checksum of the retention settings that were last applied."""
THINNED_FOR = "trace_platform.thinned_for"
"""Of `trace_spans`: a checksum of the settings, the date and the kept ids at the last thinning."""
THINNED_AS_OF = "trace_platform.thinned_as_of"
"""The version of `trace_spans` whose traces the last thinning judged."""
CHECKSUM = "trace_platform.files/"
"""With a day's number, the transaction that holds the checksum of that date's files."""
DATASET_REVISION = "trace_platform.dataset:"
"""With a dataset's name, in the registry: the revision that is in force."""
DATASET_DROPPED = "trace_platform.dropped_dataset:"
"""With a dataset's name, in the registry: the revision that it had when it was last dropped. In the
dataset's own table: the same, once its rows have been taken out."""
LAST_ERASURE = "trace_platform.last_erasure"
"""The last version that erased rows on request. Earlier commits may hold statistics of them."""
LEASE_TOKEN = "trace_platform.lease/"
"""With what is leased: the token of the newest holder that has committed."""

# Keys in a Parquet file's metadata, besides `PROFILE_TAG`.

SIZES_KEY = "trace_platform.decoded_bytes"
"""JSON: for each row group, the decoded bytes of each column."""

# Names of files and folders.

RUN_SEPARATOR = "-"
"""In a rewritten file's name, it follows the name of the merge that wrote the file."""
PROBES_FOLDER = "_probes"
"""Holds short-lived objects that test the store's conditional PUT."""
DELETIONS_FOLDER = "_deletions"
"""Holds a record of each erasure."""
UNFINISHED_FOLDER = f"{DELETIONS_FOLDER}/unfinished"
"""Holds the record of an erasure from before its first step until after its last."""
