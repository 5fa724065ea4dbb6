"""A trace lakehouse: OpenTelemetry traces in Delta tables, found in one round trip."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client", "IncompleteAnswerWarning"]

if TYPE_CHECKING:
    from trace_platform.client import Client, IncompleteAnswerWarning
else:

    def __getattr__(name: str) -> object:
        # Every command imports this package, and should not wait for Polars to load.
        if name in __all__:
            return getattr(import_module("trace_platform.client"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
