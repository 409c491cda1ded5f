"""The public surface as facts, one a line. `python -m support.surface` pins the new ones."""

import dataclasses
import inspect
import tomllib
from pathlib import Path

import yaml

import evalgate
from evalgate.cli.app import command_for
from evalgate.definitions.suitefiles.schema import suite_schema
from evalgate.mcp.tools import TOOLS
from evalgate.pipeline.settings import Settings
from evalgate.server.app import create_app
from evalgate.targets.flows.context import Ai, Asserts, Steps, Webhooks
from support.project import REPO

PINS = Path(__file__).parents[1] / "release" / "surface.txt"
_CONTEXT = {"ctx.step": Steps, "ctx.step.ai": Ai, "ctx.webhook": Webhooks, "ctx.asserts": Asserts}
# Users are handed these, and never construct them.
_HANDED_OUT = (evalgate.FlowContext, evalgate.Run, evalgate.Suite)
# Their other attributes are for evalgate's own use.
_PROMISED = {
    "Run": {
        "output",
        "text",
        "variables",
        "messages",
        "expected",
        "context",
        "steps",
        "tool_calls",
        "context_ids",
        "transcript",
        "turns",
        "for_turn",
        "session_id",
    },
    "Suite": {"definition", "content_hash"},
    "grader": {"soft", "gate"},
    "judge": {"soft", "gate", "at_least"},
    "metric": {"soft", "gate", "at_least", "at_most"},
    "threshold": {"soft", "at_least", "at_most"},
}
_BUILT = {
    "grader": evalgate.no_error(),
    "judge": evalgate.judge("It is polite."),
    "metric": evalgate.mrr(),
    "threshold": evalgate.pass_rate(),
}


def pinned():
    return set(PINS.read_text(encoding="utf-8").splitlines())


def current():
    return {
        *_python(),
        *_commands("evalgate", command_for([])),
        *_routes(),
        *_settings(),
        *_yaml_keys("suite", suite_schema()),
        *_mcp_tools(),
        *_extras(),
        *_action(),
    }


def _python():
    for name in evalgate.__all__:
        value = getattr(evalgate, name)
        yield f"python {name}"
        if inspect.isclass(value) and issubclass(value, BaseException):
            bases = (base.__name__ for base in value.__mro__[1:])
            yield from (f"python {name} is a {base}" for base in bases if base in evalgate.__all__)
        elif value in _HANDED_OUT:
            yield from _members(name, value)
        elif callable(value):
            yield from _parameters(name, value)
    yield from _members("judges", evalgate.judges)
    for name, calls in (_CONTEXT | _BUILT).items():
        yield from _members(name, calls)
    with evalgate.Client() as client:
        yield from _members("Client", client)


def _members(owner, holder):
    for name in dir(holder):
        value = getattr(holder, name, None)
        foreign = inspect.ismodule(holder) and getattr(value, "__module__", "") != holder.__name__
        if name.startswith("_") or foreign or name not in _PROMISED.get(owner, {name}):
            continue
        yield f"python {owner}.{name}"
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield from _parameters(f"{owner}.{name}", value)
        elif type(value).__module__.startswith("evalgate.sdk."):
            yield from _members(f"{owner}.{name}", value)


def _parameters(name, function):
    """Each way to pass each parameter, so that loosening a signature only adds facts."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"python {name} takes {each.kind.description}"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"python {name} takes {each.name} at {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"python {name} takes {each.name} by name"
        if each.default is each.empty:
            yield f"python {name} requires {each.name}"
        elif isinstance(each.default, str | int | float | tuple | None):
            yield f"python {name} defaults {each.name} to {each.default!r}"


def _commands(path, command):
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            spellings = [f"argument {arguments.index(each)}"]
        else:
            value = "" if each.is_flag else " VALUE"
            spellings = [flag + value for flag in each.opts + each.secondary_opts]
        yield from (f"command {path} takes {spelling}" for spelling in spellings)
        if each.required:
            yield f"command {path} requires {spellings[0]}"
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {word}", child)


def _routes():
    for route in create_app(service=None).routes:
        if not route.path.startswith("/static/"):
            verbs = {*(route.methods or ["GET"])} - {"HEAD"}
            yield from (f"route {route.path_format} {verb}" for verb in verbs)


def _settings():
    return (f"setting {each.name}" for each in dataclasses.fields(Settings) if each.metadata)


def _yaml_keys(owner, schema):
    """Each key of a suite file, under its owners. CamelCase spellings follow from these."""
    for key, part in schema.get("properties", {}).items():
        if key == key.lower():
            yield f"yaml {owner} takes {key}"
            yield from _yaml_keys(f"{owner}.{key}", part)
    for name, part in schema.get("definitions", {}).items():
        yield from _yaml_keys(name, part)
    nested = [schema[key] for key in ("then", "else", "items") if key in schema]
    for part in (*nested, *schema.get("anyOf", ()), *schema.get("allOf", ())):
        if isinstance(part, dict):
            yield from _yaml_keys(owner, part)


def _mcp_tools():
    for name, tool in TOOLS.items():
        schema = tool.model_json_schema()
        yield f"mcp {name}"
        yield from (f"mcp {name} takes {key}" for key in schema["properties"])
        yield from (f"mcp {name} requires {key}" for key in schema.get("required", ()))


def _extras():
    project = tomllib.loads((REPO / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for_users = project["optional-dependencies"].keys() - {"dev", "frameworks"}
    return (f"extra {name}" for name in for_users)


def _action():
    action = yaml.safe_load((REPO / "action.yml").read_text(encoding="utf-8"))
    yield from (f"action takes {name}" for name in action["inputs"])
    yield from (f"action gives {name}" for name in action["outputs"])


if __name__ == "__main__":
    PINS.write_text("".join(f"{fact}\n" for fact in sorted(pinned() | current())), encoding="utf-8")
