-- A lease on one aspect of a table: on one date of it or, where `day` is null, on all of them.
CREATE TABLE leases (
    table_name text NOT NULL,
    aspect text NOT NULL,
    day integer,
    task text NOT NULL,
    owner text NOT NULL,
    token bigint NOT NULL,
    acquired_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (table_name, aspect, token)
);

-- One row for each server that was asked to warm a table. The server fills in the report.
CREATE TABLE warmups (
    request_id uuid NOT NULL,
    reader_id text NOT NULL REFERENCES readers ON DELETE CASCADE,
    table_name text NOT NULL,
    version bigint NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    report json,
    PRIMARY KEY (reader_id, request_id)
);
