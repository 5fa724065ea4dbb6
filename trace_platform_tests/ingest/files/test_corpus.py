import csv

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform.ingest.files import Record, read_traces
from trace_platform_tests.services import CORPUS

# Its ids are base64 of words such as "TRACEID1", which have the wrong length.
UNUSABLE_IDS = "otlp/data-prepper/test-request-multiple-traces.json"


def trace_files():
    if not CORPUS.is_dir():
        reason = "the corpus of public traces is not beside this checkout"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    with (CORPUS / "SOURCES.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [pytest.param(row, id=row["path"]) for row in rows if int(row["spans"])]


@pytest.mark.parametrize("source", trace_files())
def test_a_public_file_gives_its_known_counts(source):
    ids = []
    for record in read_traces([str(CORPUS / source["path"])]):
        assert isinstance(record, Record), str(record)
        for resource in ExportTraceServiceRequest.FromString(record.payload).resource_spans:
            for scope in resource.scope_spans:
                ids += [(span.trace_id, span.span_id) for span in scope.spans]
    usable = [trace for trace, span in ids if (len(trace), len(span)) == (16, 8)]
    assert len(ids) == int(source["spans"])
    if source["path"] == UNUSABLE_IDS:
        assert not usable
    else:
        assert (len(usable), len(set(usable))) == (len(ids), int(source["traces"]))
