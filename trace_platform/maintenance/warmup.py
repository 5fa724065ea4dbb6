"""Filling a server's caches."""

from trace_platform.lake.lake import Lake


class Warmer:
    """A server's side of warmup: at its start, and whenever maintenance asks."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    @property
    def ready(self) -> bool:
        """False while `/readyz` should wait."""
        return True

    def close(self) -> None:
        pass
