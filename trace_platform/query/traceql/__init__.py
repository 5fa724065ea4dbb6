"""TraceQL: the language, and the engine that answers it from the lake.

`language` turns text into a checked syntax tree. `evaluation` applies that tree to batches of spans
in memory. `pushdown` and `fetching` decide which spans to read. `search` and `metrics` are the
queries that servers and commands run.
"""
