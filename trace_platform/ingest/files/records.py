"""What reading a trace file yields."""

from dataclasses import dataclass

MAX_RECORD_BYTES = 64 * 2**20
# Parts that would be small requests on their own are gathered up to about this size.
GATHER_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a record lies. Lines and frames count from 1, within the member if there is one."""

    file: str
    member: str | None = None
    line: int | None = None
    frame: int | None = None

    def __str__(self) -> str:
        parts = {"member": self.member, "line": self.line, "frame": self.frame}
        text = ", ".join([self.file, *(f"{name} {at}" for name, at in parts.items() if at)])
        # File names come from strangers' archives and end up on a terminal.
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@dataclass(frozen=True, slots=True)
class Record:
    """A part of a file, ready to ingest: `payload` is a serialized ExportTraceServiceRequest."""

    payload: bytes
    origin: Origin


@dataclass(frozen=True, slots=True)
class BrokenRecord:
    """A part of a file that could not be read, and why."""

    origin: Origin
    cause: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to tell the user about a file, though no span was lost."""

    origin: Origin
    text: str

    def __str__(self) -> str:
        return f"{self.origin}: warning: {self.text}"


Item = Record | BrokenRecord | Notice


def too_large(what: str) -> str:
    return f"{what} is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB for one record"
