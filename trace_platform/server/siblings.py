"""How the worker processes of one server ask each other what only the whole server can answer."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from trace_platform.errors import PlatformError, UnavailableError

_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Siblings:
    """One worker's place among the workers of its server. By default it is the only one."""

    folder: Path | None = None
    """Holds a socket for each worker. Only the server's own user may enter it."""
    number: int = 0
    count: int = 1

    def ask(self, question: str, *arguments: object) -> list[Any]:
        """What each other worker answers. They work on it side by side."""
        others = [number for number in range(self.count) if number != self.number]
        try:
            with ExitStack() as stack:
                connections = [stack.enter_context(Client(self._address(n))) for n in others]
                for connection in connections:
                    connection.send((question, arguments))
                if not all(connection.poll(_PATIENCE_SECONDS) for connection in connections):
                    raise TimeoutError
                return [connection.recv() for connection in connections]
        except (OSError, EOFError):
            raise UnavailableError("One of this server's workers is not answering.") from None

    @contextmanager
    def answering(self, answers: Mapping[str, Callable[..., object]]) -> Iterator[None]:
        """Answer the others' questions with these functions until the block ends."""
        if self.folder is None:
            yield
            return
        with Listener(self._address(self.number), backlog=64) as listener:
            closed = threading.Event()

            def answer(connection: Connection) -> None:
                with suppress(OSError, EOFError, PlatformError), connection:
                    question, arguments = connection.recv()
                    connection.send(answers[question](*arguments))

            def serve() -> None:
                while not closed.is_set():
                    with suppress(OSError):
                        threading.Thread(target=answer, args=[listener.accept()]).start()

            threading.Thread(target=serve, name="siblings", daemon=True).start()
            try:
                yield
            finally:
                closed.set()

    def _address(self, number: int) -> str:
        return f"{self.folder}/{number}"


ALONE = Siblings()
