"""Whole traces by their ids, and their rows as OTLP."""
