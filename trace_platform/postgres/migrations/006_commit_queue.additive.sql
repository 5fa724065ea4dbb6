-- Uploaded files of spans that await their Delta commit. A row describes files as the Delta log
-- will, and holds no span. Losing a row loses nothing: its sender is told to retry.
CREATE UNLOGGED TABLE commit_queue (
    id uuid PRIMARY KEY,
    table_id text NOT NULL,
    files json NOT NULL,
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The token of the lease under which a committer took the row. It is taken only once.
    taken_under bigint,
    version bigint,
    failure text
);
