"""Structured logs. Pass facts as `extra`, and keep the message constant."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message", "taskName"}
_PASSWORD = re.compile(r'(://[^/:@\s"]*:)[^/\s"]+@')


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        # Libraries quote URLs in their errors, passwords and all.
        return _PASSWORD.sub(r"\1***@", self._line(record))

    def _line(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        facts = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": moment, "level": level, "logger": record.name, "message": message}
            return json.dumps(line | facts | ({"exception": trace} if trace else {}), default=str)
        pairs = (f"{key}={json.dumps(value, default=str)}" for key, value in facts.items())
        return " ".join([moment, level, message, *pairs]) + (trace and f"\n{trace}")


def configure_logs(style: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(style == "json" or (style == "auto" and not sys.stderr.isatty()))
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("trace_platform").setLevel(level.upper())
