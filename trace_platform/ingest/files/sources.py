"""Files, folders and standard input."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.ingest.files import content, streams
from trace_platform.ingest.files.records import BrokenRecord, Item, Origin

# Called with the bytes read so far and the total, which a pipe does not have.
Progress = Callable[[int, int | None], None]


def read_traces(sources: Sequence[str], progress: Progress | None = None) -> Iterator[Item]:
    """Every record of the given files, folders (in name order) and `-`, in bounded memory.

    Raises NotFoundError, before anything is read, if a source does not exist. All other trouble
    is yielded as a BrokenRecord or a Notice, and reading goes on.
    """
    found: list[Path | BrokenRecord | None] = []
    for source in sources:
        if source == "-":
            found.append(None)
        elif os.path.exists(source):
            found.extend(_walk(Path(source), set()))
        else:
            raise NotFoundError(f"There is no file or folder named {source!r}.")
    return _read_all(found, progress or (lambda done, total: None))


def _walk(path: Path, seen: set[Path]) -> Iterator[Path | BrokenRecord]:
    try:
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            seen.add(path.resolve())
            for child in sorted(path.iterdir()):
                # Opening a stray pipe would wait for ever.
                if not (content.is_hidden(child.name) or child.is_fifo() or child.is_socket()):
                    yield from _walk(child, seen)
    except OSError as error:
        yield BrokenRecord(Origin(str(path)), f"cannot be read: {error.strerror}")


def _size(path: Path | None) -> int | None:
    with contextlib.suppress(OSError):
        if path is not None and path.is_file():
            return path.stat().st_size
    return None


def _read_all(found: list[Path | BrokenRecord | None], progress: Progress) -> Iterator[Item]:
    sizes = [0 if isinstance(item, BrokenRecord) else _size(item) for item in found]
    total = None if None in sizes else sum(filter(None, sizes))
    done = 0

    def chunks(path: Path | None) -> Iterator[bytes]:
        nonlocal done
        try:
            with path.open("rb") if path else contextlib.nullcontext(sys.stdin.buffer) as file:
                while chunk := file.read(streams.CHUNK_BYTES):
                    done += len(chunk)
                    progress(done, total)
                    yield chunk
        except OSError as error:
            raise InvalidInputError(f"cannot be read: {error.strerror}") from None

    for item, size in zip(found, sizes, strict=True):
        if isinstance(item, BrokenRecord):
            yield item
            continue
        end = done + (size or 0)
        origin = Origin(str(item) if item else "standard input")
        yield from content.read_content(streams.Stream(chunks(item)), origin)
        done = max(done, end)
        progress(done, total)
