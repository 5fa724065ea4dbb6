"""A lookup decodes its row group in a way of its own, which must give the same rows."""

import pytest

from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.spans import ingest, span, trace_id


@pytest.mark.parametrize("attributes", [{}, {"text": "é" * 50, "empty": None, "list": [1, "x"]}])
def test_one_trace_of_a_large_row_group_is_as_in_a_full_scan(lake, attributes):
    ids = sorted(trace_id(number) for number in range(200))
    ingest(lake, [span(each, attributes=attributes, resource={"of": each}) for each in ids * 3])
    snapshot = lake.catalog.snapshot(TRACE_SPANS)
    everything = lake.scanner.scan(snapshot)
    for each in (ids[0], ids[100], ids[-1]):
        wanted = OneOf("trace_id", [each])
        found = lake.scanner.scan(snapshot, wanted)
        assert len(found) == 3
        assert found.equals(filtered(everything, [wanted]))
