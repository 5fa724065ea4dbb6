"""Parquet files: writing them, and reading their footers and bloom filters."""
