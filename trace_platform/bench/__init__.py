"""Workloads, scenarios, peers and the report."""
