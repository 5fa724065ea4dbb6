"""New processes that start at once, since they are forked from one that has imported the product.

Importing it takes seconds, which each command of a test and each restart in a soak would pay.
"""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading

from trace_platform import cli
from trace_platform.cli import commands
from trace_platform.server import routes

_FORK_SERVER = multiprocessing.get_context("forkserver")


def fork(program, arguments, environment, output, errors=None):
    """Runs a function in a new process, which appends what it prints to these files."""
    _FORK_SERVER.set_forkserver_preload(_modules_to_preload())
    streams = {1: output, 2: errors or output}
    process = _FORK_SERVER.Process(target=_start, args=[program, arguments, environment, streams])
    process.start()
    return process


def command(*arguments):
    sys.argv = ["trace-platform", *arguments]
    cli.main()


def _modules_to_preload():
    """The product imports most of these only when it needs them."""
    found = (
        module.name
        for package in (routes, commands)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    )
    server = (
        f"trace_platform.server.{name}" for name in ("serve", "workers", "otlp.grpc_receiver")
    )
    return ["trace_platform_tests.soak.programs", *found, *server, "deltalake"]


def _start(program, arguments, environment, streams):
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in streams.items():
        with path.open("a") as file:
            os.dup2(file.fileno(), descriptor)
    program(*arguments)


def _end_with_parent():
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)
