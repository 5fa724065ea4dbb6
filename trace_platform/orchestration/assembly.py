"""Everything that Dagster loads."""

import dagster as dg

from trace_platform.orchestration import (
    alert_rules,
    checks,
    computed,
    gate,
    history,
    maintenance,
    sensors,
)
from trace_platform.orchestration.alerts import failed_runs
from trace_platform.orchestration.assets import is_computed, table_spec
from trace_platform.orchestration.erasures import finished_erasures
from trace_platform.orchestration.inventory import Inventory, take_inventory
from trace_platform.orchestration.resources import PlatformResource, Watcher


def build_definitions(watcher: Watcher, inventory: Inventory | None = None) -> dg.Definitions:
    settings = watcher.settings
    inventory = inventory or take_inventory(settings)
    reported = [table for table in inventory.tables if not is_computed(table)]
    return dg.Definitions.merge(
        dg.Definitions(
            assets=[table_spec(table, settings, inventory.first_date) for table in reported],
            sensors=[
                sensors.new_versions,
                sensors.reload_sensor(inventory),
                finished_erasures,
                failed_runs,
            ],
            resources={"platform": PlatformResource(watcher=watcher)},
            # A process for each step would take seconds to start, for steps that take less.
            executor=dg.in_process_executor,
        ),
        computed.definitions(inventory, settings),
        checks.definitions(inventory.tables),
        maintenance.definitions(settings),
        gate.definitions(settings),
        history.definitions(settings),
        alert_rules.definitions(inventory.alert_rules),
    )
