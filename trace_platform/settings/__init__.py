"""Every setting, read from `TRACE_PLATFORM_<NAME>` and validated at start. One module a group."""

import logging
import os
import re
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from trace_platform.errors import InvalidInputError
from trace_platform.settings.alerts import AlertSettings
from trace_platform.settings.gate import GateSettings
from trace_platform.settings.genai import GenAiSettings
from trace_platform.settings.ingest import IngestSettings
from trace_platform.settings.maintenance import MaintenanceSettings
from trace_platform.settings.orchestration import OrchestrationSettings
from trace_platform.settings.query import QuerySettings
from trace_platform.settings.server import ServerSettings
from trace_platform.settings.sql import SqlSettings
from trace_platform.settings.storage import StorageSettings
from trace_platform.settings.unknown import unknown_names

PREFIX = "TRACE_PLATFORM_"

_log = logging.getLogger(__name__)


class Settings(
    BaseSettings,
    StorageSettings,
    ServerSettings,
    IngestSettings,
    QuerySettings,
    SqlSettings,
    GenAiSettings,
    MaintenanceSettings,
    OrchestrationSettings,
    GateSettings,
    AlertSettings,
):
    """All groups of settings, as one process uses them."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)


def load_settings(**overrides: Any) -> Settings:
    """The environment's settings. An error names the variable, but never its value."""
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = (
            f"{_place(*fault['loc'])}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InvalidInputError("\n".join(faults)) from None
    except SettingsError as error:
        field = re.search(r'field "(\w+)"', str(error))
        place = _place(field[1]) if field else _place()
        raise InvalidInputError(f"{place} is not valid JSON: {error.__cause__}") from None


def _place(setting: str | int = "*", *within: str | int) -> str:
    """The variable and, in one that holds JSON, the way to the value."""
    steps = (f"item {step + 1}" if isinstance(step, int) else repr(step) for step in within)
    return ", ".join([f"{PREFIX}{str(setting).upper()}", *steps])


def warn_of_unknown_variables() -> None:
    """A misspelt setting would otherwise leave its default in force without a word."""
    names = [name[len(PREFIX) :] for name in os.environ if name.upper().startswith(PREFIX)]
    for name, nearest in unknown_names(names, Settings.model_fields).items():
        advice = f" Did you mean {PREFIX}{nearest}?" if nearest else ""
        _log.warning("%s%s is not a setting, and is ignored.%s", PREFIX, name, advice)
