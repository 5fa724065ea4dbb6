"""The Python client. It speaks only HTTP, so it needs neither the bucket nor Postgres."""

from trace_platform.client.client import Client
from trace_platform.client.connection import IncompleteAnswerWarning

__all__ = ["Client", "IncompleteAnswerWarning"]
