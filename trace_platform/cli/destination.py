"""Writing a file that a command is asked for."""

import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from trace_platform.errors import InvalidInputError


@contextmanager
def destination(path: Path | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """A file appears only once it is whole, so that a failure leaves an earlier one as it was."""
    if path is None:
        yield sys.stdout.buffer
        return
    target = path.resolve()
    in_place = path.exists() and not path.is_file()  # Such as a pipe.
    draft = path if in_place else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            if path.suffix == ".gz":
                with gzip.GzipFile(path.stem, "wb", 6, file) as compressed:
                    yield compressed
            elif path.suffix == ".zst":
                with zstandard.ZstdCompressor().stream_writer(file, closefd=False) as writer:
                    yield writer
            else:
                yield file
        if not in_place:
            draft.replace(target)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}") from error
    finally:
        if not in_place and draft.exists():
            draft.unlink()
