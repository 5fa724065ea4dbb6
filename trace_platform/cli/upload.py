"""Importing trace files through a server."""

from collections.abc import Iterable, Sequence
from functools import partial

from trace_platform.cli.api import Api
from trace_platform.cli.output import complain
from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.ingest.decode import IngestResult
from trace_platform.ingest.files import Item
from trace_platform.ingest.frames import framed
from trace_platform.ingest.importer import ImportReport, Outcome, import_through

_BATCH_BYTES = 8 * 2**20


def upload_records(api: Api, records: Iterable[Item]) -> ImportReport:
    return import_through(partial(_send, api), _BATCH_BYTES, records, complain)


def _send(api: Api, payloads: Sequence[bytes]) -> list[Outcome]:
    """A batch that is too large for the server, or for a proxy before it, goes in halves."""
    try:
        reply = api.send("POST", "/v1/import", body=b"".join(map(framed, payloads)))
    except TooLargeError as error:
        if len(payloads) == 1:
            return [error]
        half = len(payloads) // 2
        return _send(api, payloads[:half]) + _send(api, payloads[half:])
    return [
        InvalidInputError(each["error"]) if "error" in each else IngestResult(**each)
        for each in reply.document["requests"]
    ]
