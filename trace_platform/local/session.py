"""One `up`, from its start to Ctrl-C."""

import os
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx

from trace_platform.local.demo.feeder import Feeder
from trace_platform.local.demo.home import enter_demo
from trace_platform.local.stack import Ports, Stack
from trace_platform.local.supervisor import StopRequested
from trace_platform.settings import load_settings


def run_until_stopped(ports: Ports, *, demo: bool, say: Callable[[str], None]) -> None:
    def farewell(text: str) -> None:
        with suppress(OSError):  # The terminal may be gone.
            say(text)

    stop = threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: stop.set())
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, lambda *_: stop.set())

    unset = enter_demo(load_settings().home, os.environ) if demo else []
    settings = load_settings()
    say(f"Starting in {settings.home}")
    with suppress(StopRequested), ExitStack() as exits:
        stack = exits.enter_context(closing(Stack(settings, ports, stop)))
        stack.start_server()
        trace = exits.enter_context(_fed(stack.server_url, settings.home)) if demo else None
        stack.start_dagster()
        say(_addresses(stack, settings.lake))
        if trace:
            say(_demo_advice(stack, settings.home, unset, trace))
        say("Ready. Ctrl-C stops everything.")
        exits.callback(farewell, "Stopping.")
        while True:
            stack.pause(1)
    farewell("Stopped.")


@contextmanager
def _fed(url: str, home: Path) -> Iterator[str]:
    """Feeds the server until the block ends. Gives the id of a trace that it already holds."""
    done = threading.Event()
    with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
        feeder = Feeder(client, home / "fed-until")
        trace = feeder.begin()
        thread = threading.Thread(target=feeder.run, args=[done], name="feeder", daemon=True)
        thread.start()
        try:
            yield trace
        finally:
            done.set()
            thread.join()


def _addresses(stack: Stack, lake: str) -> str:
    return f"""
  Pages and API  {stack.server_url}
  OTLP/HTTP      {stack.server_url}/v1/traces
  OTLP/gRPC      {stack.grpc_address}
  Dagster        {stack.dagster_url}
  Lake           {lake}
  Logs           {stack.logs}
"""


def _demo_advice(stack: Stack, home: Path, unset: Sequence[str], trace: str) -> str:
    lines = [
        f"A trace to open: {stack.server_url}/ui/trace/{trace}",
        "",
        "The demo has a home of its own. To point other commands at it:",
        *([f"  unset {' '.join(unset)}"] if unset else []),
        f"  export TRACE_PLATFORM_HOME={shlex.quote(str(home))}",
        f"  trace-platform trace {trace}",
    ]
    return "\n".join([*lines, ""])
