"""The public surface, one fact a line. `make surface` adds the new facts to surface.txt."""

import inspect
import itertools
import re
from datetime import date
from enum import EnumType
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, Unpack, get_args, get_origin, get_type_hints

import typer
from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel

import trace_platform
from trace_platform import errors
from trace_platform.cli import build
from trace_platform.orchestration.assembly import build_definitions
from trace_platform.orchestration.inventory import Inventory
from trace_platform.orchestration.resources import Watcher
from trace_platform.server.app import create_app
from trace_platform.settings import PREFIX, Settings
from trace_platform.tables import TABLES
from trace_platform.telemetry import metrics

RECORD = Path(__file__).with_name("surface.txt")


def recorded():
    return set(RECORD.read_text().splitlines())


def current():
    kinds = (_routes, _commands, _settings, _python, _columns, _metrics, _dagster)
    return {line for kind in kinds for line in kind()}


def _routes():
    platform = SimpleNamespace(settings=Settings.model_construct())
    tokens = SimpleNamespace(required=False)
    app = create_app(SimpleNamespace(platform=platform, tokens=tokens, sessions=None))
    for path, methods in app.openapi()["paths"].items():
        for method, operation in methods.items():
            parameters = operation.get("parameters", ())
            required = [each["name"] for each in parameters if each.get("required")]
            yield (route := f"route {method.upper()} {path}") + _needing(required)
            yield from (f"{route} takes {each['name']}" for each in parameters)
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            members = body.get("schema", {}).get("properties", ())
            yield from (f"{route} takes {member} in its body" for member in members)


def _commands(command=None, name="command trace-platform"):
    command = command or typer.main.get_command(build())
    places = (f"argument-{place}" for place in itertools.count(1))
    flags = {
        each: each.opts if each.opts[0][0] == "-" else [next(places)] for each in command.params
    }
    yield name + _needing(flags[each][0] for each in command.params if each.required)
    for each in command.params:
        for flag in (*flags[each], *each.secondary_opts):
            yield f"{name} takes {flag}"
        for choice in _choices(each.type_descriptor.annotation):
            yield f"{name} takes {flags[each][0]} {choice}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _choices(kind):
    if isinstance(kind, EnumType):
        return [choice.value for choice in kind]
    if get_origin(kind) is Literal:
        return get_args(kind)
    return [choice for inner in get_args(kind) for choice in _choices(inner)]


def _dagster():
    watcher, inventory = Watcher(Settings(home=RECORD.parent)), Inventory(TABLES, date(2025, 1, 1))
    repository = build_definitions(watcher, inventory).get_repository_def()
    yield from (f"dagster job {name}" for name in repository.job_names if name[0] != "_")
    graph = repository.asset_graph
    yield from (f"dagster asset {key.to_user_string()}" for key in graph.get_all_asset_keys())
    yield from (f"dagster check {key.to_user_string()}" for key in graph.asset_check_keys)


def _settings():
    yield from (f"setting {PREFIX}{name.upper()}" for name in Settings.model_fields)
    source = inspect.getsource(trace_platform.Client)
    yield from (f"setting {name}" for name in re.findall(rf'"({PREFIX}\w+)"', source))


def _python():
    named = {name: getattr(trace_platform, name) for name in trace_platform.__all__}
    named |= {f"errors.{name}": kind for name, kind in inspect.getmembers(errors, inspect.isclass)}
    for name, kind in named.items():
        yield f"python {name}"
        ours = (base for base in kind.__mro__[1:] if base.__module__.startswith("trace_platform"))
        yield from (f"python {name} is a {base.__name__}" for base in ours)
    with trace_platform.Client("http://127.0.0.1") as client:
        yield from _function("python Client()", trace_platform.Client.__init__)
        yield from _methods("python Client", client)


def _methods(name, holder):
    for attribute, member in inspect.getmembers(holder):
        if not attribute.startswith("_"):
            describe = _function if inspect.ismethod(member) else _methods
            yield from describe(f"{name}.{attribute}", member)


def _function(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    hints = get_type_hints(function)
    yield name + _needing(
        p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD
    )
    for place, each in enumerate(parameters, 1):
        if get_origin(hints.get(each.name)) is Unpack:
            keys = get_type_hints(get_args(hints[each.name])[0])
            yield from (f"{name} takes {key}" for key in keys)
        else:
            yield f"{name} takes {each.name}"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name} takes {each.name} in place {place}"
    if inspect.isclass(result := hints.get("return")) and issubclass(result, BaseModel):
        yield from (f"{name} gives {field}" for field in result.model_fields)


def _columns():
    return (f"column {t.name}.{field.name} {field.type}" for t in TABLES for field in t.schema)


def _metrics():
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            [family] = metric.describe()
            yield f"metric {family.name} {family.type}"
            yield from (f"metric {family.name} has {label}" for label in metric._labelnames)


def _needing(names):
    """On the subject's own line, so that a new requirement takes the recorded line away."""
    return f" needs {', '.join(listed)}" if (listed := sorted(names)) else ""


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())))
