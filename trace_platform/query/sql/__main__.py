"""A worker process: it runs one statement at a time for the process that started it."""

import os
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main(server: Connection, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    with suppress(OSError):  # Short of memory, Linux should take a worker and not its server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    from trace_platform.query.sql.execution import execute
    from trace_platform.query.sql.messages import Failed, Finished
    from trace_platform.query.sql.sources import Feed

    server.send("ready")
    while True:
        job, feed = server.recv(), Feed(server)
        outcome: Finished | Failed
        try:
            outcome = execute(job, feed)
        except BaseException as error:  # A panic in Rust is not an Exception.
            outcome = Failed(str(error))
        feed.close()
        server.send(outcome)
        del outcome


if __name__ == "__main__":
    try:
        main(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, ConnectionError):
        os._exit(0)
