"""Rewriting a table's files: which to merge, and how, within a bound on memory."""
