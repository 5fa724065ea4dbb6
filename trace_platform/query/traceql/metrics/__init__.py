"""TraceQL queries that turn spans into time series."""
