"""From the text of a TraceQL query to a syntax tree whose types are checked."""
