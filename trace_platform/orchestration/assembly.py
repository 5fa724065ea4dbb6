"""Everything that Dagster loads."""

import dagster as dg

from trace_platform.orchestration import derived, sensors
from trace_platform.orchestration.alerts import failure_sensor
from trace_platform.orchestration.assets import table_spec
from trace_platform.orchestration.checks import asset_checks
from trace_platform.orchestration.gate import gate_job, gate_schedule
from trace_platform.orchestration.history import history_job
from trace_platform.orchestration.maintenance import task_jobs
from trace_platform.orchestration.platforms import SharedPlatform, known_tables, run_platform
from trace_platform.orchestration.schedules import schedules
from trace_platform.settings import Settings


def build_definitions(settings: Settings, shared_platform: SharedPlatform) -> dg.Definitions:
    tables = known_tables(settings)
    derived_tables = [table for table in tables if table.written_by == "derive"]
    return dg.Definitions(
        assets=[
            *(table_spec(table, settings) for table in tables if table.written_by != "derive"),
            *(derived.derived_asset(table, settings) for table in derived_tables),
        ],
        asset_checks=asset_checks(tables),
        jobs=[
            *derived.derive_jobs(derived_tables, settings),
            *task_jobs(settings),
            history_job(settings),
            gate_job(settings),
        ],
        schedules=[*schedules(shared_platform), gate_schedule(settings)],
        sensors=[
            sensors.version_sensor(shared_platform),
            sensors.dataset_sensor(tables, shared_platform),
            derived.derive_sensor(settings, shared_platform),
            sensors.pressure_sensor(settings, shared_platform),
            sensors.finished_rewrites,
            failure_sensor(settings),
        ],
        resources={"platform": run_platform(settings)},
        # A process for each step would take seconds to start, for steps that take less.
        executor=dg.in_process_executor,
    )
