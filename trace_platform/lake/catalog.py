"""The tables that are declared at run time."""

from trace_platform.lake.lake import Lake


def open_registered(lake: Lake) -> None:
    """Open the tables registered in the lake since the last call."""
