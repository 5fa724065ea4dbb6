from trace_platform.derive.engine.update import derive
from trace_platform.query.selection import Selection
from trace_platform.query.stats.spans import SpanStats
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.spans import HOUR, MINUTE, NOON, ingest, moment, span, trace_id

SERVICES = ("cart", "pay", "web")
MIDNIGHT, MINUTES = NOON - 12 * HOUR, 1200


def test_a_busy_services_dashboard_reads_no_row_group_of_another(platform):
    starts = [MIDNIGHT + n * MINUTE for n in range(MINUTES)]
    spans = [
        span(trace_id(f"{service} {start}"), service=service, start=start)
        for service in SERVICES
        for start in starts
    ]
    ingest(platform.lake, spans)
    derive(platform.lake.catalog, platform.lake.spans, "span_metrics")

    window = {"start": moment(MIDNIGHT), "end": moment(MIDNIGHT + MINUTES * MINUTE)}
    read = []
    for service in SERVICES:
        query = SpanStats(selection=Selection(service=(service,)), step="1m", **window)
        with profiled("stats") as profile:
            assert platform.engine.run(query).rows["count"].to_pylist() == [1] * MINUTES
        [scan] = [scan for scan in profile.scans if scan.files]
        [row_groups] = scan.files.values()
        assert scan.table == "span_metrics"
        read += row_groups
    assert len(read) == len(set(read)) == len(SERVICES)
