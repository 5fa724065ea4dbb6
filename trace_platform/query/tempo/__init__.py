"""Tempo's HTTP API: its parameters as our queries, and our answers as its documents.

Grafana refuses a document with a field that it does not know, so these add none of their own.
"""
