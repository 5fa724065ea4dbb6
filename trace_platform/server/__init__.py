"""OTLP, the query routes, Jaeger's API and the pages."""
