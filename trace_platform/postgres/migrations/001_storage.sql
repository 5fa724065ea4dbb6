-- Keyed by the Delta table's id, so that a lake made anew starts afresh.
CREATE TABLE table_state (
    table_id text PRIMARY KEY,
    name text NOT NULL,
    delta_version bigint NOT NULL,
    refresh_epoch bigint NOT NULL DEFAULT 1,
    oldest_kept_version bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now()
);

-- Where each trace lies in time. The key is 41 bits of a hash of the trace id, then the hour since
-- 1970 in 23 bits. Recent weeks have child tables, which are dropped whole; this one holds strays.
CREATE TABLE trace_bounds (
    key bigint PRIMARY KEY,
    first_ms integer NOT NULL,
    last_ms integer NOT NULL
);

-- The files whose spans all have bounds. A row is written in the same transaction as those bounds.
CREATE TABLE bounded_files (
    path text PRIMARY KEY,
    recorded_at timestamptz NOT NULL DEFAULT now()
);

-- Bounds before this hour may have been dropped. No row means that none were.
CREATE TABLE bounds_horizon (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    hour integer NOT NULL
);

CREATE TABLE readers (
    id text PRIMARY KEY,
    kind text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);

-- A pin spares the files of its version and of all later ones.
CREATE TABLE reader_pins (
    reader_id text NOT NULL REFERENCES readers ON DELETE CASCADE,
    table_id text NOT NULL,
    version bigint NOT NULL,
    PRIMARY KEY (reader_id, table_id)
);
