"""Postgres: migrations, leases, bounds, storage state and reader pins."""
