-- The accepted mean of object-store requests for one question of each scenario.
CREATE TABLE gate_baselines (
    scenario text PRIMARY KEY,
    requests double precision NOT NULL,
    accepted_by text NOT NULL,
    accepted_at timestamptz NOT NULL DEFAULT now()
);

-- A row stays after it expires, as the record of who let what through.
CREATE TABLE gate_waivers (
    check_id text NOT NULL,
    reason text NOT NULL,
    granted_by text NOT NULL,
    granted_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);
