"""Generated traces and their true answers, for the gate, the demo and the benchmark."""
