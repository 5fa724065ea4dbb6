"""Small trace files. Each span's name is its number."""

import io
import json
import tarfile

from trace_platform.ingest.formats import otlp_json


def request(n):
    span = {
        "traceId": "ab" * 16,
        "spanId": f"{n:016x}",
        "name": str(n),
        "kind": 2,
        "attributes": [{"key": "café", "value": {"arrayValue": {"values": [{"intValue": 1}]}}}],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def jaeger_trace(n):
    span = {
        "spanID": f"{n:x}",
        "operationName": str(n),
        "processID": "p",
        "startTime": 5,
        "references": [{"refType": "CHILD_OF", "traceID": "ab", "spanID": "f"}],
        "logs": [{"timestamp": 6, "fields": [{"key": "k", "type": "int64", "value": 1}]}],
    }
    return {"traceID": "ab", "spans": [span], "processes": {"p": {"serviceName": "s"}}}


def zipkin_span(n):
    return {
        "traceId": "ab",
        "id": f"{n:x}",
        "name": str(n),
        "timestamp": 5,
        "duration": 1,
        "localEndpoint": {"serviceName": "s", "port": 1},
        "tags": {"error": ""},
    }


def protobuf(n):
    return otlp_json.convert(request(n))


def framed(*payloads):
    return b"".join(len(payload).to_bytes(4) + payload for payload in payloads)


def dumps(*documents, indent=None):
    return "".join(json.dumps(d, indent=indent, ensure_ascii=False) + "\n" for d in documents)


def tar(members, tar_format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


TEXTS = {
    "lines": dumps(request(1), request(2)),
    "indented": dumps(request(1), request(2), indent=2),
    "run together": dumps(request(1), request(2)).replace("\n", ""),
    "array": dumps([request(1), request(2)], indent=1),
    "envelopes": dumps({"at": 1, "data": request(1)}, {"result": request(2)}),
    "tempo": dumps({"batches": request(1)["resourceSpans"] + request(2)["resourceSpans"]}),
    "jaeger": dumps({"data": [jaeger_trace(1), jaeger_trace(2)], "errors": None}, indent=2),
    "bare jaeger": dumps(jaeger_trace(1), {"data": jaeger_trace(2)}),
    "zipkin": dumps([zipkin_span(1), zipkin_span(2)], indent=2),
    "zipkin traces": dumps([[zipkin_span(1)], [zipkin_span(2)]]),
    "zipkin lines": dumps(zipkin_span(1), zipkin_span(2)),
}
FILES = {name: text.encode() for name, text in TEXTS.items()} | {
    "protobuf": protobuf(1) + protobuf(2),
    "framed": framed(b"", protobuf(1), protobuf(2)),
}
