"""Reading data files so that one that is lost or damaged is named, together with the way out."""

from contextlib import suppress

from trace_platform.errors import IncompatibleError, UnavailableError
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.paths import is_outside
from trace_platform.storage.store import MissingObjectError, Store

_REMEDY = "Restore it from a backup, or drop it with `trace-platform repair` (try --dry-run first)."


class DamagedFileError(IncompatibleError):
    """A data file cannot be read, and trying again will not help."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def damaged(file: DataFile, cause: object) -> DamagedFileError:
    reason = str(cause).strip().rstrip(".")
    return DamagedFileError(f"{file.key} is damaged: {reason}. {_REMEDY}", reason)


def read_range(store: Store, file: DataFile, start: int, end: int) -> memoryview:
    """Exactly these bytes of a data file."""
    if is_outside(file.path):
        raise DamagedFileError(
            f"Another tool added {file.path}, which is outside its table's folder and is not read. "
            "Drop it with `trace-platform repair`, and append its rows to the table instead.",
            "it is outside the table's folder",
        )
    try:
        data = store.get_range(file.key, start, end)
    except MissingObjectError as error:
        raise MissingObjectError(f"{error} {_REMEDY}") from error
    except UnavailableError as error:
        # Stores refuse a range past the end with an error like any other.
        size = file.size
        with suppress(UnavailableError):
            size = store.head(file.key).size
        if size < file.size:
            raise damaged(file, wrong_size(file, size)) from error
        raise
    if len(data) < end - start:
        raise damaged(file, wrong_size(file, start + len(data)))
    return data


def wrong_size(file: DataFile, size: int) -> str:
    return f"it has {size:,} bytes, and the log says {file.size:,}"
