"""The public surface as facts, one a line. `python -m support.surface` pins the new ones."""

import inspect
from pathlib import Path

import evalgate
from evalgate.cli.app import command_for
from evalgate.server.app import create_app
from evalgate.targets.flows.context import Ai, Asserts, Steps, Webhooks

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
    },
    "Suite": {"definition", "content_hash"},
}


def pinned():
    return set(PINS.read_text(encoding="utf-8").splitlines())


def current():
    return {*_python(), *_commands("evalgate", command_for([])), *_routes()}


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
    for name, calls in _CONTEXT.items():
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


if __name__ == "__main__":
    PINS.write_text("".join(f"{fact}\n" for fact in sorted(pinned() | current())), encoding="utf-8")
