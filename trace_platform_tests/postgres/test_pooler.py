"""Behind PgBouncer in transaction mode, where clients share sessions."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from unittest.mock import Mock

import psycopg
import pytest

from trace_platform.errors import UnavailableError
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.orchestration.storage import PostgresStorage, storage_url
from trace_platform.postgres import urls
from trace_platform.postgres.bounds import trace_keys
from trace_platform.postgres.embedded.account import Account
from trace_platform.settings import load_settings
from trace_platform_tests.maintenance.lakes import NO_GRACE, SPANS, fill, run
from trace_platform_tests.processes import eventually, free_port
from trace_platform_tests.spans import fetched, looked_up

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
SESSIONS = 2
SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooler(postgres_url, configure):
    """The URL of a PgBouncer, through which the test's processes reach Postgres."""
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed")
    cluster, port = urls.parse(postgres_url), free_port()
    # The cluster's account may not be able to enter the folders above its own.
    data = Path(cluster["host"]).resolve()
    (data / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=/proc/self/cwd port={cluster['port']} user={cluster['user']}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {SESSIONS}\n"
        "server_round_robin = 1\n"
    )
    url = f"postgresql://{cluster['user']}@127.0.0.1:{port}/postgres"

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    command, user = [PGBOUNCER, "--quiet", "pgbouncer.ini"], Account.for_cluster(data).uid
    with subprocess.Popen(command, cwd=data, user=user) as process:
        try:
            eventually(answers, 10)
            configure(postgres_url=url)
            yield url
        finally:
            process.kill()


def state_left_in_sessions(url):
    """Open transactions hold one session each, so that all of them are seen."""
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        return [row for each in (first, second) for row in each.execute(SESSION_STATE)]


def test_servers_and_maintenance_work_and_leave_nothing_in_a_session(pooler, connect, serve):
    server = serve(poll_interval="1h")
    lake = connect(**NO_GRACE).lake
    sent = fill(lake, 2)
    eventually(lambda: server.platform.lake.catalog.snapshot(SPANS).version == 2, 10)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda trace: fetched(server, trace), [*sent] * 14))
    assert found == [{trace: sent[trace]} for trace in sent] * 14
    list(run_tasks(lake, "all", SPANS, TaskOptions(thorough=True)))
    assert {"servers": 1, "problems": []}.items() <= run(lake, "warmup").details.items()
    lake.time_index.bounds.drop_before(0)
    assert lake.time_index.bounds.size()
    assert state_left_in_sessions(pooler) == []


def test_finding_bounds_is_one_round_trip(pooler, lake, tmp_path, monkeypatch):
    [trace] = fill(lake, 1, traces=1)
    with lake.database.session() as connection, (tmp_path / "trace").open("w") as messages:
        monkeypatch.setattr(
            lake.time_index.bounds, "_database", Mock(connection=lambda: nullcontext(connection))
        )
        connection.pgconn.trace(messages.fileno())
        found = lake.time_index.bounds.find(trace_keys(bytes.fromhex(trace)))
        connection.pgconn.untrace()
    assert len(found.first) == 1
    assert (tmp_path / "trace").read_text().count("ReadyForQuery") == 1


def test_while_the_pooler_has_no_session_lookups_fall_back_and_ingest_is_refused(
    pooler, lake, monkeypatch
):
    sent = fill(lake, 1, traces=1)
    with monkeypatch.context() as patch, ExitStack() as rivals:
        patch.setattr("trace_platform.postgres.connection._PROMPT_SECONDS", 0.2)
        for _ in range(SESSIONS):
            rivals.enter_context(psycopg.connect(pooler)).execute("SELECT 1")
        assert looked_up(lake, *sent) == sent
        with pytest.raises(UnavailableError, match="no answer"):
            fill(lake, 1)

    def recovered():
        with suppress(UnavailableError):
            return fill(lake, 1)

    eventually(recovered, 10)


def test_dagster_leaves_nothing_in_a_session(pooler):
    url = storage_url(load_settings())
    storage = PostgresStorage(url)
    for part in (storage.run_storage, storage.event_log_storage, storage.schedule_storage):
        part.optimize_for_webserver(statement_timeout=5000, pool_recycle=60, max_overflow=1)
    assert storage.run_storage.get_runs() == []
    assert storage.event_log_storage.all_asset_keys() == []
    assert storage.schedule_storage.all_instigator_state() == []
    assert state_left_in_sessions(pooler) == []
    assert state_left_in_sessions(url.replace("+psycopg2", "")) == []
