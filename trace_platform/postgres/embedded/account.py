"""The account that runs the server, since Postgres refuses to run as root."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trace_platform.errors import UnavailableError

_UNPRIVILEGED_NAMES = ("postgres", "nobody")
_OWN_DESCRIPTORS = Path("/proc/self/fd")


@dataclass(frozen=True)
class Account:
    """A user to switch to, or with no ids the current one."""

    uid: int | None = None
    gid: int | None = None

    @classmethod
    def for_cluster(cls, data: Path) -> "Account":
        if os.geteuid() != 0:
            return cls()
        if data.exists() and (owner := data.stat()).st_uid != 0:
            return cls(owner.st_uid, owner.st_gid)
        for name in _UNPRIVILEGED_NAMES:
            with suppress(KeyError):
                entry = pwd.getpwnam(name)
                return cls(entry.pw_uid, entry.pw_gid)
        raise UnavailableError(
            "Postgres does not run as root, and this machine has no user 'postgres' or 'nobody'. "
            "Add one, run as an ordinary user, or set TRACE_PLATFORM_POSTGRES_URL."
        )

    def take(self, folder: Path) -> None:
        """Become the owner of a folder that root has just made, or restored from a copy."""
        if self.uid is None or self.gid is None or folder.stat().st_uid == self.uid:
            return
        for path in [*folder.rglob("*"), folder]:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def path_to(self, folder: Path, descriptor: int) -> Path:
        """How a child that inherits `descriptor` names `folder`.

        The descriptor leads past parents that the account may not enter, such as /root, so their
        permissions can stay as they are.
        """
        if self.uid is not None and _OWN_DESCRIPTORS.is_dir():
            return _OWN_DESCRIPTORS / str(descriptor)
        return folder

    def run(
        self,
        command: Sequence[str | Path],
        *,
        inherit: Sequence[int] = (),
        output: IO[bytes] | int = subprocess.PIPE,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command out of reach of the terminal's Ctrl-C and of the caller's PG* variables."""
        kept = ("PATH", "LD_LIBRARY_PATH")
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={"LC_ALL": "C"} | {name: os.environ[name] for name in kept if name in os.environ},
            user=self.uid,
            group=self.gid,
            extra_groups=None if self.uid is None else [],
            pass_fds=inherit,
            start_new_session=True,
            check=False,
        )
