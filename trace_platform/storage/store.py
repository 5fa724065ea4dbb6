"""The lake's object store. Every request of ours goes through here, and is counted."""

import os
import random
import re
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar

import obstore
from obstore import exceptions
from obstore.store import LocalStore, from_url

from trace_platform.errors import IncompatibleError, InvalidInputError, UnavailableError
from trace_platform.storage import credentials
from trace_platform.storage.format import PROBES_FOLDER
from trace_platform.telemetry import metrics
from trace_platform.telemetry.profile import current_profile, current_workload

T = TypeVar("T")
R = TypeVar("R")
Operation = Literal["get", "get_range", "head", "list", "put", "delete"]

CONCURRENCY = 64
"""Requests in flight, for lookups and again for everything else."""
_KEYS_PER_DELETE = {"s3": 1000, "az": 256}
"""By URL scheme. The other stores take one key a request."""
_BRIEF_RETRIES = 4
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 10
_PATIENCE_IN_TIMEOUTS = 4
# obstore tells a store's answer only in the text of its error.
_THROTTLED = re.compile(r"status code: (429|503)|(<Code>|code: )SlowDown")
_TIMED_OUT = re.compile(r"<Code>RequestTimeout</Code>")


class MissingObjectError(UnavailableError):
    """An object is not in the store. If a snapshot names it, a newer snapshot will not."""


@dataclass(frozen=True)
class StoredObject:
    """One object, as a listing describes it."""

    key: str
    size: int
    modified: datetime


@dataclass
class StoreRequest:
    """One request to the store, as its observers are told of it."""

    operation: Operation
    key: str
    """A listing's is its prefix, and a bulk delete's is its first key."""
    began: float
    """By `time.monotonic()`."""
    bytes: int = 0
    failed: bool = False


class Store:
    """Reads and writes the lake's objects, in a bucket or a local folder.

    Keys are relative to the lake, and start with their table's name.
    """

    def __init__(self, url: str, timeout: timedelta = timedelta(seconds=30)) -> None:
        self.url = url
        self.observers: list[Callable[[StoreRequest], None]] = [_count]
        """Told of each request as it ends, on the thread that made it."""
        self._patience = _PATIENCE_IN_TIMEOUTS * timeout.total_seconds()
        self._root = None if "://" in url else Path(url)
        self._store: Any = _connect(url, timeout)
        # Lookups have threads of their own, so that they never queue behind a scan.
        self._lookup_pool = ThreadPoolExecutor(CONCURRENCY, "store-lookup")
        self._pool = ThreadPoolExecutor(CONCURRENCY, "store")

    def get(self, key: str) -> bytes:
        return self._send("get", key, lambda: bytes(obstore.get(self._store, key).bytes()))

    def find(self, key: str) -> bytes | None:
        with suppress(MissingObjectError):
            return self.get(key)
        return None

    def get_range(self, key: str, start: int, end: int) -> memoryview:
        def read() -> memoryview:
            return memoryview(obstore.get_range(self._store, key, start=start, end=end))

        return self._send("get_range", key, read)

    def head(self, key: str) -> StoredObject:
        return _described(self._send("head", key, lambda: obstore.head(self._store, key)))

    def list(self, prefix: str, after: str | None = None) -> Sequence[StoredObject]:
        """Everything below a folder, in no particular order."""
        listed = self._send(
            "list", prefix, lambda: obstore.list(self._store, prefix, offset=after).collect()
        )
        return [_described(each) for each in listed]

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

        def delete_some(some: Sequence[str]) -> None:
            try:
                self._send("delete", some[0], lambda: obstore.delete(self._store, some))
            except MissingObjectError:
                # Azure reports the missing one, and nothing of what became of the others.
                if len(some) > 1:
                    for key in some:
                        delete_some([key])

        size = _KEYS_PER_DELETE.get(self.url.partition("://")[0], 1)
        self.map(delete_some, [keys[start : start + size] for start in range(0, len(keys), size)])

    def require_conditional_put(self) -> None:
        """Commits rely on it, and a store that ignores it loses them without a word."""
        key = f"{PROBES_FOLDER}/{uuid.uuid4().hex}"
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
        def write() -> bytes:
            if self._root:
                _write_durably(self._root / key, data, replace=mode == "overwrite")
            else:
                obstore.put(self._store, key, data, mode=mode, use_multipart=False)
            return data

        self._send("put", key, write)

    def _send(self, operation: Operation, key: str, call: Callable[[], R]) -> R:
        """Make one request. `call` returns the bytes that it moved, if it moved any."""
        request = StoreRequest(operation, key, time.monotonic())
        try:
            result = self._with_retries(call)
            if isinstance(result, bytes | memoryview):
                request.bytes = len(result)
            return result
        except (FileNotFoundError, exceptions.NotFoundError) as error:
            raise MissingObjectError(f"{self.url}/{key} is not in the object store.") from error
        except (exceptions.AlreadyExistsError, FileExistsError):
            raise
        except (exceptions.BaseError, OSError) as error:
            request.failed = True
            raise UnavailableError(f"The object store failed: {_summary(error)}") from error
        finally:
            for observer in self.observers:
                observer(request)

    def _with_retries(self, call: Callable[[], R]) -> R:
        """Add to obstore's brief retries of failed connections and server errors.

        It does not retry S3's RequestTimeout, whose status is 400. And maintenance waits out
        throttling, since no client waits for it and giving up would waste its work.
        """
        deadline, retries, pause = time.monotonic() + self._patience, 0, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return call()
            except exceptions.GenericError as error:
                timed_out = _TIMED_OUT.search(str(error))
                if current_workload() == "maintenance":
                    again = timed_out or _THROTTLED.search(str(error))
                else:
                    again = timed_out if retries < _BRIEF_RETRIES else None
                if not again or time.monotonic() + pause > deadline:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            retries, pause = retries + 1, min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _count(request: StoreRequest) -> None:
    labels = (request.operation, metrics.table_label(request.key), current_workload())
    metrics.STORE_REQUESTS.labels(*labels).inc()
    metrics.STORE_BYTES.labels(*labels).inc(request.bytes)
    metrics.STORE_SECONDS.labels(*labels).observe(time.monotonic() - request.began)
    if request.failed:
        metrics.STORE_ERRORS.labels(*labels).inc()
    if profile := current_profile():
        profile.count_request(request.operation, request.bytes)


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
        retry: Any = {
            "max_retries": _BRIEF_RETRIES,
            "retry_timeout": timeout,
            "backoff": backoff | {"base": 2},
        }
        options = credentials.store_options(url)
        return from_url(url, client_options=client, retry_config=retry, **options)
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
