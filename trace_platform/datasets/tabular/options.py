"""What a caller can say about a file that does not say it itself."""

from dataclasses import dataclass
from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trace_platform.errors import InvalidInputError, TooLargeError

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
EpochUnit = Literal["s", "ms", "us", "ns", "excel"]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a file, and how large it may be.

    None means: tell from the content, and refuse where that would be a guess.
    """

    delimiter: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    epoch_unit: EpochUnit | None = None
    timezone: str = "UTC"  # of times that state no offset
    truncate_nanoseconds: bool = False
    ignore_unknown_columns: bool = False
    max_bytes: int = 64 * 2**20  # after decompression
    max_rows: int = 1_000_000
    point_is_usual: bool = True  # false in CSV whose separator leaves the comma free for decimals

    def __post_init__(self) -> None:
        choices = {"date_order": DateOrder, "decimal_mark": DecimalMark, "epoch_unit": EpochUnit}
        for name, literal in choices.items():
            if getattr(self, name) not in (None, *get_args(literal)):
                allowed = ", ".join(map(repr, get_args(literal)))
                raise InvalidInputError(f"{name} must be one of {allowed}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidInputError("delimiter must be one character, and not a quote or line end.")
        if self.header_line is not None and self.header_line < 1:
            raise InvalidInputError("header_line counts from 1.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInputError(f"There is no encoding named {self.encoding!r}.") from None
        try:
            if self.timezone != "UTC":
                ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidInputError(
                f"There is no time zone named {self.timezone!r}. Use a name such as Europe/Paris."
            ) from None

    def check_size(self, *, rows: int = 0, size: int = 0) -> None:
        if rows > self.max_rows:
            raise TooLargeError(f"There are more than {self.max_rows:,} rows. Send them in parts.")
        if size > self.max_bytes:
            raise TooLargeError(
                f"The data comes to more than {self.max_bytes:,} bytes. Send it in parts."
            )


DEFAULTS = ReadOptions()
