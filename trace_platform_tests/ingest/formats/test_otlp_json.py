import base64
import json
import math

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.decode import decode
from trace_platform.ingest.formats import otlp_json

TRACE = "0af7651916cd43dd8448eb211c80319c"
SPAN = "00f067aa0ba902b7"


def body(*spans):
    spans = [{"traceId": TRACE, "spanId": SPAN, **span} for span in spans]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def spans(data):
    request = ExportTraceServiceRequest.FromString(otlp_json.to_protobuf(data))
    return request.resource_spans[0].scope_spans[0].spans


def with_value(value):
    return body({"attributes": [{"key": "k", "value": value}]})


def fill_every_field(message, depth=0):
    samples = {1: 0.1, 3: -(2**63), 5: 7, 6: 2**64 - 1, 7: 2**32 - 1, 8: True, 9: "é\0", 13: 3}
    for field in message.DESCRIPTOR.fields:
        if field.message_type and depth < 9:
            child = getattr(message, field.name)
            fill_every_field(child.add() if field.is_repeated else child, depth + 1)
        elif not field.message_type:
            size = 16 if field.name == "trace_id" else 8
            value = {**samples, 12: b"\xfb" * size, 14: 2}[field.type]
            if field.is_repeated:
                getattr(message, field.name).append(value)
            else:
                setattr(message, field.name, value)


@pytest.mark.parametrize("snake_case", [False, True])
@pytest.mark.parametrize("enum_numbers", [False, True])
def test_every_field_of_the_protocol_is_carried(snake_case, enum_numbers):
    request = ExportTraceServiceRequest()
    fill_every_field(request)
    text = json_format.MessageToJson(
        request, preserving_proto_field_name=snake_case, use_integers_for_enums=enum_numbers
    )
    assert request.resource_spans[0].resource.entity_refs[0].id_keys
    assert otlp_json.to_protobuf(text.encode()) == request.SerializeToString()


any_values = st.recursive(
    st.just({})
    | st.fixed_dictionaries({"string_value": st.text()})
    | st.fixed_dictionaries({"bool_value": st.booleans()})
    | st.fixed_dictionaries({"int_value": st.integers(-(2**63), 2**63 - 1)})
    | st.fixed_dictionaries({"double_value": st.floats(allow_nan=False)})
    | st.fixed_dictionaries({"bytes_value": st.binary()}),
    lambda inner: (
        st.lists(inner).map(lambda items: {"array_value": {"values": items}})
        | st.lists(st.fixed_dictionaries({"key": st.text(), "value": inner})).map(
            lambda items: {"kvlist_value": {"values": items}}
        )
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(any_values)
def test_any_value_round_trips(fields):
    value = AnyValue(**fields)
    attribute = spans(with_value(json_format.MessageToDict(value)))[0].attributes[0]
    assert attribute.HasField("value")
    assert attribute.value.SerializeToString() == value.SerializeToString()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"intValue": 2**63 - 1}, AnyValue(int_value=2**63 - 1)),
        ({"intValue": "-9223372036854775808"}, AnyValue(int_value=-(2**63))),
        ({"intValue": 1e3}, AnyValue(int_value=1000)),
        ({"doubleValue": "1.5"}, AnyValue(double_value=1.5)),
        ({"doubleValue": "-Infinity"}, AnyValue(double_value=-math.inf)),
        ({"doubleValue": math.inf}, AnyValue(double_value=math.inf)),
        ({"doubleValue": "NaN"}, AnyValue(double_value=math.nan)),
        ({"boolValue": "false"}, AnyValue(bool_value=False)),
        ({"bytesValue": "-_8"}, AnyValue(bytes_value=b"\xfb\xff")),
        ({"stringValue": "😀 \\ud83d \ud83d"}, AnyValue(string_value="😀 \\ud83d \ufffd")),
        ({"stringValue": None}, AnyValue()),
        ({"futureValue": 1}, AnyValue()),
    ],
)
def test_other_spellings_of_values(value, expected):
    found = spans(with_value(value))[0].attributes[0].value
    assert found.SerializeToString() == expected.SerializeToString()


@pytest.mark.parametrize(
    "spelling",
    [
        TRACE.upper(),
        f" {TRACE} ",
        TRACE.lstrip("0"),
        "0x" + TRACE,
        "0af76519-16cd-43dd-8448-eb211c80319c",
        base64.b64encode(bytes.fromhex(TRACE)).decode(),
        base64.urlsafe_b64encode(bytes.fromhex(TRACE)).decode().rstrip("="),
    ],
)
def test_spellings_of_an_id(spelling):
    assert spans(body({"traceId": spelling}))[0].trace_id.hex() == TRACE


@pytest.mark.parametrize("bad", ["not an id", "f" * 17, 12, {}, "AAEC/w==", "é", "=", ""])
def test_an_unusable_id_spoils_only_its_span(bad):
    spoiled, good = spans(body({"spanId": bad}, {}))
    assert len(spoiled.span_id) != 8
    assert good.span_id.hex() == SPAN


def test_times_as_numbers_keep_their_nanoseconds():
    span = spans(body({"startTimeUnixNano": 1700000000000000001, "endTimeUnixNano": 1.7000001e18}))
    assert span[0].start_time_unix_nano == 1700000000000000001
    assert span[0].end_time_unix_nano == 1700000100000000000


def test_former_names_and_short_enum_names_are_read():
    span = {"kind": "server", "status": {"code": "Error"}}
    scope = {"instrumentationLibrary": {"name": "lib"}, "spans": [span]}
    data = json.dumps({"batches": [{"instrumentationLibrarySpans": [scope]}]}).encode()
    request = ExportTraceServiceRequest.FromString(otlp_json.to_protobuf(data))
    assert request.resource_spans[0].scope_spans[0].scope.name == "lib"
    assert (spans(data)[0].kind, spans(data)[0].status.code) == (2, 2)


@pytest.mark.parametrize("empty", [b"", b"{}", b'{"resourceSpans": null}', b"\xef\xbb\xbf{}"])
def test_an_empty_request_is_empty(empty):
    assert otlp_json.to_protobuf(empty) == b""


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n"resourceSpans": [}', "line 2"),
        (b"[]", "expected an object, found an array"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"resourceSpans": 3}', "resourceSpans: expected an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_cause_and_place(data, message):
    with pytest.raises(InvalidInputError, match=message):
        otlp_json.to_protobuf(data)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda value: {"arrayValue": {"values": [value]}},
        lambda value: {"kvlistValue": {"values": [{"key": "k", "value": value}]}},
    ],
)
def test_a_value_deeper_than_32_spoils_only_its_span(wrap):
    value = {"stringValue": "innermost"}
    for _ in range(32):
        value = wrap(value)
    values = [value, wrap(value)]
    for _ in range(100):
        value = wrap(value)
    data = body(*({"attributes": [{"key": "k", "value": each}]} for each in [*values, value]))
    payload = otlp_json.to_protobuf(data)
    [result] = decode([payload]).results
    assert (result.accepted, result.rejected, payload.count(b"innermost")) == (1, 2, 1)
