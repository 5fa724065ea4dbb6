"""Running a long task from the terminal."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from trace_platform.cli.output import console, plain

LEASE_PATIENCE = 600
"""Seconds that a command which may not skip its work waits for a lease."""


@contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Gives a way to show the current step. SIGTERM unwinds the block, so that leases are freed."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        screen = console(stderr=True)
        if screen.is_terminal:
            with screen.status("Starting") as spinner:
                yield lambda step: spinner.update(Text(plain(step)))
        else:
            yield lambda step: None
    finally:
        signal.signal(signal.SIGTERM, earlier)
