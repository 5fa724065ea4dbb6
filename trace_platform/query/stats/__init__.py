"""Dashboards and the service graph: counts, errors and latency over time."""
