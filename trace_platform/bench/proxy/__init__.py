"""A loopback proxy in front of an S3 server, which counts requests, delays them and breaks them.

It counts at the wire, so that every client is counted alike, deltalake's own store included.
"""

from trace_platform.bench.proxy.faults import Fault
from trace_platform.bench.proxy.handle import Proxy, run_proxy
from trace_platform.workloads.store_requests import Counts, Kind, TimedRequest, serial_round_trips

__all__ = ["Counts", "Fault", "Kind", "Proxy", "TimedRequest", "run_proxy", "serial_round_trips"]
