import traceback

import numpy as np
import pytest

from trace_platform import times
from trace_platform.errors import IncompatibleError, InvalidInputError
from trace_platform.postgres.bounds import trace_keys
from trace_platform.postgres.database import Database
from trace_platform.times import DAY, HOUR


def test_a_newer_schema_is_refused_unless_it_only_adds(lake, connect):
    with lake.database.connection() as connection:
        connection.execute("INSERT INTO schema_versions VALUES (998, true)")
        assert connect().lake.database.pending_migrations() == []
        connection.execute("INSERT INTO schema_versions VALUES (999, false)")
    with pytest.raises(IncompatibleError, match=r"version 999.*Upgrade"):
        connect()


def test_the_stored_hash_of_a_trace_id_never_changes():
    assert trace_keys(bytes(range(16))).tolist() == [1425272388538335232]


def test_bounds_only_widen_and_whole_weeks_are_dropped(lake):
    key, hour = trace_keys(bytes(range(16))), times.micros(times.now()) // HOUR * HOUR

    def spans():
        found = lake.time_index.bounds.find(key)
        return sorted(zip((found.first - hour).tolist(), (found.last - hour).tolist(), strict=True))

    for offset in (5000, 9000, 7000, 9000, -21 * DAY):
        lake.time_index.bounds.record(key, np.array([hour + offset]), [])
    assert spans() == [(-21 * DAY, -21 * DAY + 999), (5000, 9999)]
    size = lake.time_index.bounds.size()
    lake.time_index.bounds.drop_before(hour - 7 * DAY)
    assert spans() == [(5000, 9999)]
    assert lake.time_index.bounds.size() < size


@pytest.mark.parametrize("password", ["hunter2%", "hunter2 x", "x@hunter2", "hunter2/x"])
def test_a_malformed_url_is_refused_without_its_password(password):
    with pytest.raises(InvalidInputError, match="Percent-encode") as refusal:
        Database(f"postgresql://me:{password}@127.0.0.1:1/db", "schema")
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))
