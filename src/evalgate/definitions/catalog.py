"""Resolves the names of targets, tools and graders' functions to objects in the user's modules."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.filenames import YAML_SUFFIXES
from evalgate.definitions.flow import flow_from_wire
from evalgate.graders.base import Code, Grader
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import canonical
from evalgate.schema.secrets import MARKER
from evalgate.schema.tracebacks import is_project_file
from evalgate.targets.base import Target, TargetName
from evalgate.targets.flows.flow import Flow
from evalgate.targets.function import FunctionTarget
from evalgate.targets.labelled import LABELLED_OUTPUT
from evalgate.targets.tools.tool import tool_of

T = TypeVar("T")
_Entries = list[tuple[ModuleType, T]]


@dataclass(frozen=True)
class Catalog:
    """Looks up names in modules. Where several offer one, `near` (the suite's file) decides."""

    modules: list[ModuleType] = field(default_factory=list)
    near: ModuleType | None = None
    # Saved flows and agents, each {"type", "id", "name", "definition"}.
    saved: Sequence[Mapping[str, Any]] = ()
    serves_requests: bool = False
    # The targets that were asked for and not found.
    missed: list[TargetName] | None = None

    def with_saved(self, saved: Sequence[Mapping[str, Any]]) -> "Catalog":
        return replace(self, saved=saved)

    def for_requests(self) -> "Catalog":
        """Return a server's view: saved definitions win, and only declared names resolve."""
        return replace(self, serves_requests=True)

    def seen_from(self, module: ModuleType | None) -> "Catalog":
        return replace(self, near=module)

    def flows(self) -> list[Flow]:
        """List each `@flow` once, however many modules import it."""
        return list(dict.fromkeys(flow for _, flow in self._members(Flow)))

    def scorers(self) -> list[Flow]:
        return [f for f in self.flows() if any(each.event == RUN_FINISHED for each in f.triggers)]

    def find_tool(self, name: str) -> Callable[..., Any] | None:
        tools = [
            (m, fn)
            for m, fn in self._members(FunctionType)
            if (spec := tool_of(fn)) and spec.name == name
        ]
        return _only(tools, self.near, f"tool {name!r}")

    def find_target(self, wanted: TargetName) -> Target | None:
        of_type = (t for t in self.saved if t["type"] == wanted.type)
        saved = next((t for t in of_type if wanted.name in (t["name"], t["id"])), None)
        if saved:
            wanted = TargetName(wanted.type, saved["name"])
        if self.serves_requests:
            found = _from_saved(saved) or self._in_code(wanted)
        else:
            found = self._in_code(wanted) or _from_saved(saved)
        if found is None and self.missed is not None:
            self.missed.append(wanted)
        return found

    def _in_code(self, wanted: TargetName) -> Target | None:
        if wanted == TargetName(LABELLED_OUTPUT.type, LABELLED_OUTPUT.name):
            return LABELLED_OUTPUT
        subject = f"{wanted.type} {wanted.name!r}"
        declared = [
            (module, target)
            for module, target in self._members(Target)
            if (target.type, target.name) == (wanted.type, wanted.name)
        ]
        if declared or wanted.type != "flow" or self.serves_requests:
            return _only(declared, self.near, subject)
        fn = _only(self._functions(wanted.name), self.near, subject)
        return FunctionTarget(fn, wanted.name) if fn else None

    def unknown_target(self, wanted: TargetName) -> ConfigError:
        names = {t.name for _, t in self._members(Target) if t.type == wanted.type}
        names |= {t["name"] for t in self.saved if t["type"] == wanted.type and _is_runnable(t)}
        if wanted.type == "flow" and not self.serves_requests:
            names |= {name for m in self.modules for name in vars(m) if self._functions(name)}
        remedy = (
            "start the server, and any worker, with --app MODULE"
            if self.serves_requests
            else "import it in the suite file, or name its module with --app or the `apps` setting"
        )
        if str(getattr(self.near, "__file__", "")).endswith(YAML_SUFFIXES):
            remedy = 'name its code, as in target: {python: "module:function"}'
        return ConfigError(
            f"no {wanted.type} is named {wanted.name!r}. {suggestion(wanted.name, names)} "
            f"Save it with `evalgate {wanted.type}s ensure`, or {remedy}."
        )

    def function_for(self, wanted: Code) -> Callable[..., Any]:
        """Find the function of a grader that was saved by name, or raise ConfigError."""
        role, name, parameter = wanted.role, wanted.name, wanted.parameter
        held = [(m, grader.code) for m, grader in self._members(Grader)]
        declared = [(m, code.fn) for m, code in held if code and code.supplies(wanted)]
        functions = self._functions(name)
        if self.serves_requests:
            functions = [
                (m, fn) for m, fn in functions if [*inspect.signature(fn).parameters] == [parameter]
            ]
        fn: Callable[..., Any] | None = _only(declared or functions, self.near, f"{role} {name!r}")
        if fn is None:
            raise ConfigError(
                f"the {role} {name!r} has no function here. "
                f"Define `def {name}({parameter})` in a suite file or an --app module."
            )
        return fn

    def _members(self, kind: Any) -> Iterator[tuple[ModuleType, Any]]:
        for module in self.modules:
            yield from ((module, v) for v in vars(module).values() if issubclass(type(v), kind))

    def _functions(self, name: str) -> _Entries[Callable[..., Any]]:
        """Find the user's functions of this name, and none that is imported from a library."""
        found = [(module, vars(module).get(name)) for module in self.modules]
        return [(m, fn) for m, fn in found if inspect.isfunction(fn) and _belongs(fn, m)]


def _is_runnable(saved: Mapping[str, Any]) -> bool:
    return bool(saved["definition"]) and not saved["definition"].get("external")


def _from_saved(saved: Mapping[str, Any] | None) -> Target | None:
    if saved is None or not _is_runnable(saved):
        return None
    if MARKER in canonical(saved["definition"]):
        raise ConfigError(
            f"the saved {saved['type']} {saved['name']!r} holds a masked secret, which cannot be "
            "run as if it were the original. Keep secrets out of its definition."
        )
    return (agent_from_wire if saved["type"] == "agent" else flow_from_wire)(saved["definition"])


def _belongs(fn: Callable[..., Any], module: ModuleType) -> bool:
    if fn.__module__.partition(".")[0] == module.__name__.partition(".")[0]:
        return True
    return is_project_file(getattr(inspect.unwrap(fn), "__code__", fn.__code__).co_filename)


def _only(entries: _Entries[T], near: ModuleType | None, subject: str) -> T | None:
    entries = [entry for entry in entries if entry[0] is near] or entries
    if len({id(value) for _, value in entries}) > 1:
        files = " and ".join(dict.fromkeys(str(module.__file__) for module, _ in entries))
        raise ConfigError(f"the {subject} is defined more than once, in {files}. Rename one.")
    return entries[0][1] if entries else None
