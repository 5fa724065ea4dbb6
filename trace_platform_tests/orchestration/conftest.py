import asyncio
import json
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import dagster as dg
import pytest
from dagster._core.loader import LoadingContextForTest

from trace_platform.orchestration.assembly import build_definitions
from trace_platform.orchestration.names import asset_key
from trace_platform.orchestration.resources import Watcher
from trace_platform.settings import load_settings


class Daemon:
    """Does in this process, when told to, what Dagster's daemon and run launcher do."""

    def __init__(self, definitions, instance):
        self.repository, self.instance = definitions.get_repository_def(), instance
        self._resources, self._cursors = definitions.resources, {}

    def sense(self, name):
        with dg.build_sensor_context(
            self.instance,
            self._cursors.get(name),
            repository_def=self.repository,
            sensor_name=name,
            resources=self._resources,
        ) as context:
            tick = self.repository.get_sensor_def(name).evaluate_tick(context)
        self._cursors[name] = tick.cursor
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return tick

    def schedule(self, name):
        # A schedule reaches its instance by reference, which one in memory does not have.
        with (
            mock.patch.object(dg.ScheduleEvaluationContext, "instance", self.instance),
            dg.build_schedule_context(
                repository_def=self.repository, resources=self._resources
            ) as context,
        ):
            return self.repository.get_schedule_def(name).evaluate_tick(context)

    def run(self, job, config=None, tags=None):
        return self.repository.get_job(job).execute_in_process(
            config, self.instance, tags=tags, raise_on_error=False
        )

    def backfill(self, first, last, job="backfill_derived"):
        ends = {"start": first, "end": last}
        return self.run(
            job, tags={f"dagster/asset_partition_range_{k}": v for k, v in ends.items()}
        )

    def materialize(self, table, date):
        """As the UI does, with all the asset's checks."""
        job = self.repository.get_implicit_global_asset_job_def()
        return job.get_subset(asset_selection={asset_key(table)}).execute_in_process(
            instance=self.instance, partition_key=date, raise_on_error=False
        )

    def events(self, table, fetch="materializations"):
        """Oldest first."""
        records = getattr(self.instance, f"fetch_{fetch}")(asset_key(table), 100, ascending=True)
        return [record.asset_event for record in records.records]

    def shown(self, table, check):
        """The result that the asset graph shows: none, if it is about an older materialization."""
        key = dg.AssetCheckKey(asset_key(table), check)
        record = self.instance.get_latest_asset_check_evaluation_record(key)
        context = LoadingContextForTest(self.instance)
        if record and asyncio.run(record.targets_latest_materialization(context)):
            return record.evaluation
        return None

    def leave_running(self, job, tags=None):
        return self.instance.create_run_for_job(self.repository.get_job(job), tags=tags)


@pytest.fixture
def load(configure):
    """Loads the definitions from the test's settings as they are now."""
    with ExitStack() as stack:
        instance = stack.enter_context(dg.DagsterInstance.ephemeral())

        def loaded(**overrides):
            watcher = stack.enter_context(closing(Watcher(load_settings(**overrides))))
            return Daemon(build_definitions(watcher), instance)

        yield loaded


@pytest.fixture
def daemon(lake, load):
    return load()


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts, server.status = [], 204
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/s3cr3t"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
