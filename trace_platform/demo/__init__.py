"""Generated traffic, for the demo and the benchmark."""
