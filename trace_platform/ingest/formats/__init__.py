"""Other spellings of traces, each converted to a serialized OTLP request."""
