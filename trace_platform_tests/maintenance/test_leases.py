from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from trace_platform.maintenance.lease import LeaseError, hold
from trace_platform.postgres import leases
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform_tests.maintenance.lakes import SPANS, expire, fill, run
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import DAY, NOON


@pytest.mark.parametrize(
    ("first", "second", "excluded"),
    [
        (("compact", SPANS, 1), ("cluster", SPANS, 1), True),
        (("compact", SPANS, 1), ("retention", SPANS), True),
        (("delete", SPANS), ("compact", SPANS, 1), True),
        (("derive", "span_metrics"), ("compact", "span_metrics", 1), True),
        (("vacuum", SPANS), ("vacuum", SPANS), True),
        (("compact", SPANS, 1), ("compact", SPANS, 2), False),
        (("compact", SPANS), ("compact", "span_metrics"), False),
        (("compact", SPANS), ("vacuum", SPANS), False),
    ],
)
def test_only_conflicting_work_is_excluded(lake, first, second, excluded):
    with hold(lake, *first):
        try:
            with hold(lake, *second):
                refused = False
        except LeaseError:
            refused = True
    assert refused == excluded
    assert not leases.live_leases(lake.database)


def test_one_of_many_rivals_gets_the_lease(lake):
    def acquire(number):
        scope = leases.LeaseScope(SPANS, "files", None if number % 2 else 7)
        return leases.acquire(lake.database, scope, "compact", str(number), timedelta(minutes=5))[1]

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(acquire, range(16))) == 1


def test_a_held_lease_is_a_skip_that_names_the_holder_and_other_dates_go_on(lake, connect):
    fill(lake)
    rival = connect().lake
    with hold(rival, "cluster", SPANS, NOON // DAY):
        report = run(lake, "compact")
        assert (report.status, report.holder) == ("skipped", f"cluster by {rival.pins.reader_id}")
        fill(lake, start=NOON + DAY)
        report = run(lake, "compact")
    assert (report.status, report.files_after, report.details["dates_skipped"]) == ("done", 6, 1)


def test_heartbeats_extend_a_lease(connect):
    lake = connect(lease_lifetime="600ms").lake
    with hold(lake, "compact", SPANS) as held:
        past = held.lease.expires_at + timedelta(milliseconds=300)
        eventually(lambda: any(x.expires_at > past for x in leases.live_leases(lake.database)))


def test_a_holder_that_lost_its_lease_stops_and_is_fenced_off(connect):
    lake, rival = connect(lease_lifetime="600ms").lake, connect().lake

    def noticed():
        try:
            old.check()
        except LeaseError:
            return True

    with hold(lake, "retention", SPANS) as old:
        with lake.database.connection() as connection:
            connection.execute("DELETE FROM leases")
        with hold(rival, "retention", SPANS) as new:
            rival.catalog.handle(SPANS).commit(new.fenced(CommitRequest(operation="TEST")))
            with pytest.raises(LeaseError):
                lake.catalog.handle(SPANS).commit(old.fenced(CommitRequest(operation="TEST")))
            eventually(noticed)


def test_tokens_rise_over_expiry_and_over_a_new_schema(lake, connect):
    with hold(lake, "compact", SPANS) as first:
        expire(lake, "leases")
        with hold(lake, "compact", SPANS) as second:
            pass
    lake.database.drop_schema()
    with hold(connect().lake, "compact", SPANS) as third:
        assert first.lease.token < second.lease.token < third.lease.token
