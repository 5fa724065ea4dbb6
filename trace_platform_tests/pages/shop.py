"""Ten minutes of a small shop, with the flaws that real traffic has. Most page tests share it."""

import itertools

from trace_platform_tests.spans import DAY, MINUTE, MS, NOON, SECOND, key_values, span, trace_id

WINDOW = "start=2025-03-10T12:00:00Z&end=2025-03-10T12:10:00Z"
SERVER, CLIENT = 2, 3
ORDERS, STAGING_ORDERS, FAILED_ORDERS = 80, 20, 8
FLAWED, DEEP, SKEWED = trace_id("flawed"), trace_id("deep"), trace_id("skewed")
LONG_NAME = "W" * 60
PAYLOAD = (
    r'{"price":10.50,"price":1e3,"id":12345678901234567890,"2":[],"1":"\u00e9, {\"a\": [1]}",'
    r'"items":[{"sku":"A-1"}]}'
)
STACK = "".join(f'  File "shop.py", line {n}, in step\n' for n in range(90)) + "Caused by: no disk"


def shop_spans():
    orders = itertools.chain.from_iterable(map(_order, range(ORDERS)))
    return [*orders, *_nightly_job(), *_flawed(), *_deep(), *_skewed()]


def _order(n):
    """Every tenth fails, and all of those are the bank acme's. Gold customers wait longer."""
    trace, start, failed = trace_id(f"order {n}"), NOON + n * 5 * SECOND, n % 10 == 0
    tier = "gold" if n % 4 == 1 else "basic"
    duration = (900 if tier == "gold" else 40 + n) * MS
    environment = "staging" if n < STAGING_ORDERS else "production"
    shared = {"start": start, "resource": {"deployment.environment.name": environment}}
    web = {"service": "web", "duration": duration, **shared}
    pay = {"service": "pay", "duration": duration - 10 * MS, "error": failed, **shared}
    request = {"customer.tier": tier, "http.status_code": "200", "region": "eu "}
    charge = {"customer.tier": tier, "bank": "acme" if failed else "zenith", "attempt": 1 + n % 2}
    query = {"db.system.name": "postgresql", "db.namespace": "ledger"}
    return [
        span(trace, id=1, name="POST /order", kind=SERVER, attributes=request, **web),
        span(trace, id=2, parent=1, name="call pay", kind=CLIENT, **web),
        span(trace, id=3, parent=2, name="charge ", kind=SERVER, attributes=charge, **pay),
        span(trace, id=4, parent=3, name="INSERT", kind=CLIENT, attributes=query, **pay),
    ]


def _nightly_job():
    """It begins before the window, and fails within it."""
    trace = trace_id("nightly")
    return [
        span(trace, id=1, name="nightly", service="cron", start=NOON - MINUTE, duration=3 * MINUTE),
        span(trace, id=2, parent=1, service=LONG_NAME, start=NOON + MINUTE, error=True),
    ]


def _flawed():
    exception = {"exception.type": "OSError", "exception.stacktrace": STACK}
    event = {"name": "exception", "attributes": key_values(exception)}
    attributes = {"payload": PAYLOAD, **{f"filler.{n}": n for n in range(40)}}
    child = {"parent": 1, "service": "odd"}
    endless = span(FLAWED, id=3, name="endless", start=NOON + 2 * MS, **child)
    endless.span.end_time_unix_nano = 0
    return [
        span(FLAWED, id=1, name="flawed", service="odd", duration=20 * MS),
        span(FLAWED, id=2, name="save", error=True, events=[event], attributes=attributes, **child),
        endless,
        span(FLAWED, id=4, name="backward", start=NOON + 9 * MS, duration=-3 * MS, **child),
    ]


def _deep():
    return [span(DEEP, id=n + 1, parent=n, name=f"level {n}", service="odd") for n in range(100)]


def _skewed():
    return [
        span(SKEWED, id=1, name="skewed", service="odd", start=NOON + MINUTE),
        span(SKEWED, id=2, parent=1, name="early", service="odd", start=NOON - 2 * DAY),
    ]
