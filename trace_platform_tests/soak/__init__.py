"""Real processes under seeded faults, judged by a ledger of what was acknowledged."""
