"""The lake's object store. Every request of ours goes through here, and is counted."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import obstore
from obstore import exceptions
from obstore.store import LocalStore, from_url

from trace_platform.errors import IncompatibleError, InvalidInputError, UnavailableError
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import current_profile, current_workload

T = TypeVar("T")
R = TypeVar("R")

CONCURRENCY = 64
"""Requests in flight, for lookups and again for everything else."""
_PROBES = "_probes"


class MissingObjectError(UnavailableError):
    """Where a snapshot names the object, a newer snapshot will not."""


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    modified: datetime


class Store:
    """Keys are relative to the lake, and start with their table's name."""

    def __init__(self, url: str, timeout: timedelta = timedelta(seconds=30)) -> None:
        self.url = url
        self._root = None if "://" in url else Path(url)
        self._store: Any = _connect(url, timeout)
        # Lookups have threads of their own, so that they never queue behind a scan.
        self._lookup_pool = ThreadPoolExecutor(CONCURRENCY, "store-lookup")
        self._pool = ThreadPoolExecutor(CONCURRENCY, "store")

    def get(self, key: str) -> bytes:
        with self._request("get", key) as sizes:
            data = bytes(obstore.get(self._store, key).bytes())
            sizes.append(len(data))
        return data

    def find(self, key: str) -> bytes | None:
        with suppress(MissingObjectError):
            return self.get(key)
        return None

    def get_range(self, key: str, start: int, end: int) -> memoryview:
        with self._request("get_range", key) as sizes:
            data = memoryview(obstore.get_range(self._store, key, start=start, end=end))
            sizes.append(len(data))
        return data

    def head(self, key: str) -> StoredObject:
        with self._request("head", key):
            return _described(obstore.head(self._store, key))

    def list(self, prefix: str, after: str | None = None) -> Sequence[StoredObject]:
        """Everything below a folder, in no particular order."""
        with self._request("list", prefix):
            return [
                _described(m) for m in obstore.list(self._store, prefix, offset=after).collect()
            ]

    def put(self, key: str, data: bytes) -> None:
        self._put(key, data, "overwrite")

    def put_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._put(key, data, "create")
        except (exceptions.AlreadyExistsError, FileExistsError):
            return False
        return True

    def delete(self, keys: Sequence[str]) -> None:
        """Objects that are already gone are no error."""

        def delete_one(key: str) -> None:
            with suppress(MissingObjectError), self._request("delete", key):
                obstore.delete(self._store, key)

        self.map(delete_one, keys)

    def require_conditional_put(self) -> None:
        """Commits rely on it, and a store that ignores it loses them without a word."""
        key = f"{_PROBES}/{uuid.uuid4().hex}"
        try:
            self.put_if_absent(key, b"first")
            honoured = not self.put_if_absent(key, b"second") and self.get(key) == b"first"
        except MissingObjectError:
            raise InvalidInputError(f"The bucket of {self.url} does not exist.") from None
        with suppress(UnavailableError):
            self.delete([key])
        if not honoured:
            raise IncompatibleError(
                f"The store at {self.url} ignores conditional PUT (If-None-Match), so concurrent "
                "commits would overwrite each other. Use one that honours it, such as S3, GCS, "
                "Azure Blob Storage or MinIO."
            )

    def submit(self, work: Callable[[T], R], item: T) -> Future[R]:
        """Run `work`, which must not itself submit, on a thread that counts as this one does."""
        pool = self._lookup_pool if current_workload() == "lookup" else self._pool
        return pool.submit(copy_context().run, work, item)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Sequence[R]:
        if len(items) == 1:
            return [work(items[0])]
        results: list[R] = []
        # In waves, so that one long list neither starves other callers nor outlives a failure.
        for start in range(0, len(items), 4 * CONCURRENCY):
            wave = [self.submit(work, item) for item in items[start : start + 4 * CONCURRENCY]]
            results += [future.result() for future in wave]
        return results

    def close(self) -> None:
        for pool in (self._lookup_pool, self._pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def _put(self, key: str, data: bytes, mode: Any) -> None:
        with self._request("put", key) as sizes:
            if self._root:
                _write_durably(self._root / key, data, replace=mode == "overwrite")
            else:
                obstore.put(self._store, key, data, mode=mode, use_multipart=False)
            sizes.append(len(data))

    @contextmanager
    def _request(self, operation: str, key: str) -> Iterator[Any]:
        labels = (operation, metrics.table_label(key), current_workload())
        sizes: list[int] = []
        began = time.perf_counter()
        try:
            yield sizes
        except (FileNotFoundError, exceptions.NotFoundError) as error:
            raise MissingObjectError(f"{self.url}/{key} is not in the object store.") from error
        except (exceptions.AlreadyExistsError, FileExistsError):
            raise
        except (exceptions.BaseError, OSError) as error:
            metrics.STORE_ERRORS.labels(*labels).inc()
            raise UnavailableError(f"The object store failed: {_summary(error)}") from error
        finally:
            metrics.STORE_REQUESTS.labels(*labels).inc()
            metrics.STORE_BYTES.labels(*labels).inc(sum(sizes))
            metrics.STORE_SECONDS.labels(*labels).observe(time.perf_counter() - began)
            if profile := current_profile():
                profile.count_request(operation, sum(sizes))


def _connect(url: str, timeout: timedelta) -> Any:
    try:
        if "://" not in url:
            Path(url).mkdir(parents=True, exist_ok=True)
            return LocalStore(url)
        client: Any = {"timeout": timeout, "connect_timeout": min(timeout, timedelta(seconds=5))}
        if any(
            os.environ.get(f"{cloud}_ALLOW_HTTP", "").lower() in ("1", "true")
            for cloud in ("AWS", "AZURE")
        ):
            client["allow_http"] = True
        # Brief retries only: senders retry too, and should hear of an outage before they time out.
        backoff = {"init_backoff": timedelta(milliseconds=50), "max_backoff": timedelta(seconds=1)}
        retry: Any = {"max_retries": 4, "retry_timeout": timeout, "backoff": backoff | {"base": 2}}
        return from_url(url, client_options=client, retry_config=retry)
    except (exceptions.BaseError, OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot open the lake at {url}: {_summary(error)}") from error


def _described(meta: Any) -> StoredObject:
    return StoredObject(meta["path"], meta["size"], meta["last_modified"])


def _summary(error: Exception) -> str:
    """The cause, without a store's error document or a URL's query: either can echo a key."""
    text = str(error).strip().partition("\n")[0]
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return re.sub(r"\?\S+", "", text.partition("<")[0]).strip() + (f" {code[1]}" if code else "")


def _write_durably(path: Path, data: bytes, *, replace: bool) -> None:
    """obstore does not sync local files, so a power cut could take an acknowledged commit."""
    folders = [path.parent]
    while not folders[-1].exists():
        folders.append(folders[-1].parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
