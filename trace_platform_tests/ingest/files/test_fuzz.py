import gzip
import json

import zstandard
from hypothesis import given

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.files import Origin, Record
from trace_platform.ingest.files.content import read_content
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.formats import otlp_json, zipkin
from trace_platform_tests.ingest.files import samples
from trace_platform_tests.ingest.files.mutations import damaged_bytes, damaged_document, fuzzing
from trace_platform_tests.ingest.formats.reading import placed_spans

LINES = samples.FILES["lines"]
PACKED = [
    gzip.compress(LINES, mtime=0),
    zstandard.compress(LINES),
    samples.tar({"é": LINES})[:3072],
]

GOOD_MEMBER = samples.tar({"good": samples.protobuf(99)})


def check_file(data):
    """Something is said of every file, and a damaged one never costs the file after it."""
    items = list(read_content(Stream([data]), Origin("fuzz")))
    assert items
    for item in items:
        assert item.payload if isinstance(item, Record) else str(item).isprintable()
    *_, last = read_content(Stream([samples.tar({"damaged": data}), GOOD_MEMBER]), Origin("fuzz"))
    assert last == Record(samples.protobuf(99), Origin("fuzz", "good"))


@fuzzing
@given(damaged_bytes([LINES]))
def test_the_lines_before_and_after_damaged_ones_are_read(damaged):
    first, last = (samples.dumps(samples.request(n)).encode() for n in (98, 99))
    items = read_content(Stream([first + damaged + b"\n" + last]), Origin("fuzz"))
    payloads = [item.payload for item in items if isinstance(item, Record)]
    assert (payloads[0], payloads[-1]) == (samples.protobuf(98), samples.protobuf(99))


@fuzzing
@given(damaged_bytes([*samples.FILES.values(), *PACKED, samples.TEXTS["array"].encode("utf-16")]))
def test_damaged_bytes_give_only_records_and_printable_reports(data):
    check_file(data)


@fuzzing
@given(damaged_document([samples.request(1), samples.jaeger_trace(1), [samples.zipkin_span(1)]]))
def test_a_wrong_value_gives_a_valid_request_or_a_printable_error(document):
    body = json.dumps(document).encode()
    check_file(body)
    try:
        payload = (zipkin if isinstance(document, list) else otlp_json).to_protobuf(body)
    except InvalidInputError as error:
        message = str(error)
    else:
        message = f"{len(placed_spans(payload))} spans"
    assert message.isprintable()
