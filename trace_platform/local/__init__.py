"""Everything on one machine: what `trace-platform up` runs."""
