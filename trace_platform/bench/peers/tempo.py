"""Grafana Tempo as a peer: one process on the benchmark's store, with memcached beside it."""

import getpass
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trace_platform.bench.peers.engine import LONGEST_QUERY_SECONDS
from trace_platform.bench.s3 import HOST, REGION, TETHER, S3Server, free_port
from trace_platform.bench.server import Client
from trace_platform.bench.services import without_settings
from trace_platform.bench.usage import cpu_seconds
from trace_platform.errors import InvalidInputError, UnavailableError

NAME = "Tempo"
_START_SECONDS = 300
_SETTLED_AFTER_SECONDS = 140
"""Longer than Tempo holds spans before it writes a block."""
_LONGEST_SETTLING_SECONDS = 3600
_POLL_SECONDS = 5
_BUSY_CORES = 0.08
"""Several times what an idle Tempo uses."""
_FIRST_POLL_SECONDS = 20
_TEN_YEARS = "87600h"
_NO_LIMIT_BYTES = 10**9
_LARGEST_MESSAGE_BYTES = 10**8
_CACHED = ("bloom", "trace-id-index", "parquet-footer", "parquet-column-idx", "parquet-offset-idx")
"""What we keep in RAM too. Neither side caches data pages or results."""


@dataclass(frozen=True)
class Block:
    """The size of one of Tempo's Parquet files with its blooms and index."""

    traces: int
    bytes: int


@dataclass(frozen=True)
class Tempo:
    """A running Tempo, with clients of its query API and of its OTLP receiver."""

    api: Client
    receiver: Client
    pid: int
    store: S3Server
    bucket: str

    def blocks(self) -> dict[str, Block]:
        """Those in the bucket that compaction has not replaced."""
        sizes, blocks = self.store.sizes(self.bucket), {}
        for key in sizes:
            if key.endswith("/meta.json") and (meta := self.store.read(self.bucket, key)):
                folder = key.removesuffix("meta.json")
                size = sum(sizes[each] for each in sizes if each.startswith(folder))
                blocks[folder] = Block(json.loads(meta)["totalObjects"], size)
        return blocks

    def settle(self, traces: int) -> tuple[list[Block], float]:
        """Wait until Tempo has written this many traces and has stopped compacting them.

        Also gives its CPU seconds when it was last at work, which leaves out the idle wait.
        """
        blocks, began = self.blocks(), time.monotonic()
        changed, spent = began, cpu_seconds(self.pid)
        while (stored := sum(block.traces for block in blocks.values())) < traces or (
            time.monotonic() < changed + _SETTLED_AFTER_SECONDS
        ):
            if time.monotonic() > began + _LONGEST_SETTLING_SECONDS:
                raise UnavailableError(
                    f"After an hour Tempo has not settled, with {stored:,} of {traces:,} traces."
                )
            before = cpu_seconds(self.pid)
            time.sleep(_POLL_SECONDS)
            latest, after = self.blocks(), cpu_seconds(self.pid)
            # A long compaction changes no block until it ends.
            if latest != blocks or after - before > _BUSY_CORES * _POLL_SECONDS:
                blocks, changed, spent = latest, time.monotonic(), after
        return list(blocks.values()), spent

    def await_blocks(self) -> None:
        """A new process answers as if the bucket were empty until it has listed the blocks."""
        time.sleep(_FIRST_POLL_SECONDS)


def require_programs(binary: Path) -> None:
    if not binary.is_file() or not os.access(binary, os.X_OK):
        raise InvalidInputError(f"{binary} is not a program. Give --tempo the path of `tempo`.")
    if not shutil.which("memcached"):
        raise InvalidInputError("Tempo needs memcached on PATH for its caches. Install it.")


@contextmanager
def run_tempo(binary: Path, store: S3Server, bucket: str, parent: Path) -> Iterator[Tempo]:
    """With an empty local folder in `parent`, so all that it knows at first is in the bucket."""
    api_port, otlp_port, cache_port = free_port(), free_port(), free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        configuration = _configuration(folder, store, bucket, api_port, otlp_port, cache_port)
        (file := folder / "tempo.json").write_text(json.dumps(configuration))
        log = folder / "tempo.log"
        cache = ["memcached", "-l", HOST, "-p", str(cache_port), "-m", "512", "-I", "32m"]
        stack.enter_context(_process([*cache, "-u", getpass.getuser()], log))
        process = stack.enter_context(
            _process([str(binary.absolute()), f"-config.file={file}"], log)
        )
        api, receiver = (stack.enter_context(closing(Client(p))) for p in (api_port, otlp_port))
        deadline = time.monotonic() + _START_SECONDS
        while not _is_ready(api):
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace")[-1500:]
                raise UnavailableError(f"Tempo did not start:\n{said}")
            time.sleep(0.2)
        yield Tempo(api, receiver, process.pid, store, bucket)


@contextmanager
def _process(command: Sequence[str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [*TETHER, *command],
            env=without_settings(os.environ) | {"AWS_EC2_METADATA_DISABLED": "true"},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        yield process


def _is_ready(api: Client) -> bool:
    with suppress(UnavailableError):
        return api.get("/ready").status == 200
    return False


def _configuration(
    folder: Path, store: S3Server, bucket: str, api_port: int, otlp_port: int, cache_port: int
) -> dict[str, Any]:
    """Everything listens on loopback, no usage is reported, and no limit drops or cuts a span."""
    grpc_port = free_port()
    in_memory = {"kvstore": {"store": "inmemory"}}
    ring = {"instance_addr": HOST, **in_memory}
    retention = {"compaction": {"block_retention": _TEN_YEARS}}
    # Without this a block of past spans is stamped with the time of their arrival.
    any_age = {"ingestion_time_range_slack": _TEN_YEARS}
    otlp = {"endpoint": f"{HOST}:{otlp_port}", "max_request_body_size": _LARGEST_MESSAGE_BYTES}
    memcached = {"addresses": f"{HOST}:{cache_port}", "timeout": "2s"}
    longest, longer = f"{LONGEST_QUERY_SECONDS}s", f"{2 * LONGEST_QUERY_SECONDS}s"
    # By default it seeks the last quarter of an hour only in memory, which a restart empties.
    from_bucket = {"max_duration": "0s", "query_backend_after": "1m"}
    return {
        "usage_report": {"reporting_enabled": False},
        "server": {
            "http_listen_address": HOST,
            "http_listen_port": api_port,
            "grpc_listen_address": HOST,
            "grpc_listen_port": grpc_port,
            "grpc_server_max_recv_msg_size": _LARGEST_MESSAGE_BYTES,
            "grpc_server_max_send_msg_size": _LARGEST_MESSAGE_BYTES,
            "http_server_read_timeout": longer,
            "http_server_write_timeout": longer,
            "log_level": "warn",
        },
        "memberlist": {"bind_addr": [HOST], "advertise_addr": HOST, "bind_port": free_port()},
        "distributor": {
            "ring": ring,
            "max_attribute_bytes": 0,
            "receivers": {"otlp": {"protocols": {"http": otlp}}},
        },
        "metrics_generator": {"ring": ring},
        "live_store": {
            "ring": ring,
            "partition_ring": in_memory,
            "wal": {"path": str(folder / "live"), **any_age},
            "shutdown_marker_dir": str(folder / "shutdown"),
            "max_block_duration": "2m",
            "max_block_bytes": _NO_LIMIT_BYTES // 2,
            # Senders wait past this, which bounds its memory.
            "max_live_traces_bytes": 100 * 10**6,
            "block_reclaim_grace": longer,
            # Else it deletes blocks of past spans that it has not yet written to the bucket.
            "complete_block_timeout": _TEN_YEARS,
        },
        "backend_scheduler": {
            "local_work_path": str(folder),
            "provider": {"compaction": retention},
        },
        "backend_worker": {"backend_scheduler_addr": f"{HOST}:{grpc_port}", **retention},
        "query_frontend": {"api_timeout": longest, "search": from_bucket, "metrics": from_bucket},
        "querier": {kind: {"query_timeout": longer} for kind in ("search", "trace_by_id")},
        "cache": {"caches": [{"roles": _CACHED, "memcached": memcached}]},
        "storage": {
            "trace": {
                "backend": "s3",
                "blocklist_poll": "15s",
                "wal": {"path": str(folder / "wal"), **any_age},
                "s3": {
                    "endpoint": f"{HOST}:{store.port}",
                    "bucket": bucket,
                    "region": REGION,
                    "access_key": store.credentials.access_key,
                    "secret_key": store.credentials.secret_key,
                    "insecure": True,
                    "forcepathstyle": True,
                },
            }
        },
        "overrides": {
            "defaults": {
                "global": {"max_bytes_per_trace": 0},
                "ingestion": {
                    "max_traces_per_user": 0,
                    "rate_limit_bytes": _NO_LIMIT_BYTES,
                    "burst_size_bytes": _NO_LIMIT_BYTES,
                },
            }
        },
    }
