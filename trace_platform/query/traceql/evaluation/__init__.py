"""Applying a TraceQL syntax tree to batches of spans in memory, a column at a time."""
