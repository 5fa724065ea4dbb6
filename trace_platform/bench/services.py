"""The scratch services of one run: an S3 server, its proxies and a Postgres."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trace_platform.bench.proxy import Proxy, run_proxy
from trace_platform.bench.s3 import HOST, S3Server, find_minio, run_s3_server
from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.postgres import embedded
from trace_platform.settings import PREFIX

BUCKET = "bench"
_MARKER = "trace-platform-bench"
_FOREIGN = (PREFIX, "AWS_", "AZURE_", "GOOGLE_", "OTEL_", "PG", "POLARS_", "PROMETHEUS_")


@dataclass(frozen=True)
class Services:
    """The scratch services that all scenarios of a run use: the store, its proxies, Postgres."""

    folder: Path
    store: S3Server
    """With no latency, for preparing data."""
    proxy: Proxy
    """For whatever is being measured."""
    side_proxy: Proxy
    """With the same latency, for maintenance that runs meanwhile."""
    postgres_url: str

    @property
    def postgres_pid(self) -> int:
        return int((self.folder / "postgres" / "data" / "postmaster.pid").read_text().split()[0])

    def environment(self, lake: str, via: S3Server, **settings: str) -> dict[str, str]:
        """For a process on the scratch lake of this name. None of the user's settings is in it."""
        placement = {
            "home": str(self.folder),
            "lake_url": f"s3://{BUCKET}/{lake}",
            "postgres_url": self.postgres_url,
            "postgres_schema": lake,
        }
        # A poll of the logs would land among some sample's requests.
        quiet = {"log_level": "warning", "delta_log_poll_interval": "1h"}
        return {
            **without_settings(os.environ),
            **via.environment(),
            **{
                PREFIX + name.upper(): value
                for name, value in (quiet | placement | settings).items()
            },
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
        }


def without_settings(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if not name.upper().startswith(_FOREIGN) and not name.upper().endswith("_PROXY")
    }


@contextmanager
def open_rig(keep: Path | None, latency_ms: float, *, durable: bool) -> Iterator[Services]:
    """In the folder `keep`, or else in one that is deleted afterwards."""
    with ExitStack() as stack:
        if keep:
            folder = stack.enter_context(_claimed(keep.expanduser().absolute()))
        else:
            folder = Path(tempfile.mkdtemp(prefix=f"{_MARKER}-"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        store = stack.enter_context(run_s3_server(folder / "s3"))
        store.make_bucket(BUCKET)
        proxy, side = (stack.enter_context(run_proxy(store, latency_ms)) for _ in range(2))
        stack.callback(embedded.stop, folder)
        yield Services(folder, store, proxy, side, embedded.ensure_running(folder, durable=durable))


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    if not find_minio():
        raise InvalidInputError("Keeping a lake needs MinIO on PATH: moto holds objects in memory.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARKER).exists():
            raise InvalidInputError(f"{folder} holds other files. Name a new or empty folder.")
        marker = (folder / _MARKER).open("a")
    except OSError as error:
        raise InvalidInputError(f"{folder} cannot be used: {error.strerror}.") from error
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"Another benchmark is running in {folder}.") from None
        yield folder
