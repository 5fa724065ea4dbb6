"""A trace lakehouse: OpenTelemetry traces in Delta tables, found in one round trip."""
