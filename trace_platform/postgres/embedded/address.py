"""Where clients find a cluster: a Unix socket in its data folder, which is private to its owner."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from trace_platform.errors import UnavailableError

ROLE = "trace_platform"
PORT = 5432
SOCKET_NAME = f".s.PGSQL.{PORT}"
# The shortest limit among the systems that we run on: macOS's.
_MAX_SOCKET_PATH_BYTES = 103
# libpq splits a host at commas, and Dagster's migrations misread a percent sign.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]+")


def url(data: Path) -> str:
    # The port is spelled out so that a PGPORT in the environment cannot redirect clients.
    return f"postgresql://{ROLE}@/postgres?host={socket_folder(data)}&port={PORT}"


def socket_folder(data: Path) -> Path:
    """`data` itself, or a short link to it where its path cannot name a socket."""
    socket = str(data / SOCKET_NAME)
    if _PLAIN_PATH.fullmatch(socket) and len(socket) <= _MAX_SOCKET_PATH_BYTES:
        return data
    link = _private_folder() / hashlib.sha256(os.fsencode(data)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(data)
    return link


def _private_folder() -> Path:
    # Not TMPDIR: every process must arrive at the same URL, whatever its environment.
    folder = Path(f"/tmp/trace-platform-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise UnavailableError(
            f"{folder} must be a folder that only you can enter. Remove it, or choose a shorter "
            "TRACE_PLATFORM_HOME made of letters, digits and _./- only."
        )
    return folder
