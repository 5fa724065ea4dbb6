"""Dagster's entry point."""

from trace_platform.orchestration.assembly import build_definitions
from trace_platform.orchestration.resources import Watcher
from trace_platform.settings import load_settings, warn_of_unknown_variables

_settings = load_settings()
warn_of_unknown_variables()
defs = build_definitions(Watcher(_settings))
