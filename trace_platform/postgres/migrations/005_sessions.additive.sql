-- Browsers that are signed in. A cookie with no row here is refused, so losing the table signs
-- everyone out. Only a digest of the cookie is kept.
CREATE TABLE sessions (
    digest bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sessions (expires_at);
