"""What is particular to `trace_spans`: its indexes, its duplicates, and the tree of a trace."""
