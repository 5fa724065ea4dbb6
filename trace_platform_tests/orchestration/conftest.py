from contextlib import ExitStack, closing

import dagster as dg
import pytest

from trace_platform.orchestration.assembly import build_definitions
from trace_platform.orchestration.platforms import SharedPlatform
from trace_platform.settings import load_settings


class Daemon:
    """Does in this process, when told to, what Dagster's daemon and run launcher do."""

    def __init__(self, definitions, instance):
        self.repository, self.instance = definitions.get_repository_def(), instance
        self._cursors = {}

    def sense(self, name):
        with dg.build_sensor_context(
            self.instance, self._cursors.get(name), repository_def=self.repository, sensor_name=name
        ) as context:
            tick = self.repository.get_sensor_def(name).evaluate_tick(context)
        self._cursors[name] = tick.cursor
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return tick

    def schedule(self, name):
        # A schedule reaches its instance by reference, which one in memory does not have.
        with (
            dg.instance_for_test() as instance,
            dg.build_schedule_context(instance, repository_def=self.repository) as context,
        ):
            return self.repository.get_schedule_def(name).evaluate_tick(context)

    def run(self, job, config=None, tags=None):
        return self.repository.get_job(job).execute_in_process(
            config, self.instance, tags=tags, raise_on_error=False
        )

    def leave_running(self, job, tags=None):
        return self.instance.create_run_for_job(self.repository.get_job(job), tags=tags)


@pytest.fixture
def load(configure):
    """Loads the definitions from the test's settings as they are now."""
    with ExitStack() as stack:
        instance = stack.enter_context(dg.DagsterInstance.ephemeral())

        def loaded(**overrides):
            settings = load_settings(**overrides)
            shared_platform = stack.enter_context(closing(SharedPlatform(settings)))
            return Daemon(build_definitions(settings, shared_platform), instance)

        yield loaded


@pytest.fixture
def daemon(lake, load):
    return load()
