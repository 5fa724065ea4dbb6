"""Delta tables: their logs, snapshots, commits and checkpoints."""
