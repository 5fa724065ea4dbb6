"""Dagster's entry point."""

import dagster as dg

from trace_platform.orchestration.assets import table_spec
from trace_platform.tables import TABLES

defs = dg.Definitions(assets=[table_spec(table) for table in TABLES])
