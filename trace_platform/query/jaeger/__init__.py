"""The questions and answers of Jaeger's query API."""
