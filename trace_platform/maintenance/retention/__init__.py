"""Keeping chosen traces, and the history of all, beyond the retention of spans."""
