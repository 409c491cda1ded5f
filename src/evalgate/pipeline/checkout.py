"""Finds the checkout's version of the flows, agents, tools and checks that a suite names."""

import ast
import dataclasses
import fnmatch
import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.checkouts import ENVIRONMENT_MARKS, checkout_at, checkout_of
from evalgate.definitions.discovery import Workspace
from evalgate.definitions.filenames import SUFFIXES
from evalgate.definitions.suite import SuiteCase, graders_of
from evalgate.graders.base import Code
from evalgate.graders.calibration import calibration
from evalgate.graders.judging.judge import judge
from evalgate.pipeline.settings import Settings
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.text import shorten
from evalgate.targets.agents.agent import Agent
from evalgate.targets.base import DefinedTarget, Target, TargetName
from evalgate.targets.flows.declared import CallTool, DeclaredFlow, Prompt, RunAgent
from evalgate.targets.tools.toolbox import ToolRef
from evalgate.tracing.trace import describe_exception

_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "site-packages", "build", "dist", "tests"}
_DEFINERS = {
    "flow": ("flow", "define_flow", "http_target", "command_target"),
    "agent": ("define_agent", "http_target", "command_target"),
    "tool": ("tool",),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DECLARATIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


class Sources:
    """The checkout's Python files, for a name that neither a suite file nor an app loads."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self._settings = settings
        self._workspace = workspace

    def load(self, catalog: Catalog, kind: str, name: str, parameter: str | None = None) -> Catalog:
        """Add to `catalog` the file that defines the name, if there is one.

        Raises ConfigError when several do, or when importing it would do more than define things.
        """
        loaded = {getattr(module, "__file__", None) for module in catalog.modules}
        found = {
            path: tree
            for path, text in self._texts.items()
            if name in text and str(path) not in loaded
            if (tree := _parsed(text)) and _defines(tree, kind, name, parameter)
        }
        near = {p: tree for p, tree in found.items() if p.is_relative_to(self._settings.folder)}
        found = near or found
        if not found:
            return catalog
        files = " and ".join(map(self._workspace.relative, found))
        remedy = "Name the module to grade with --app or the `apps` setting"
        if self._settings.url:
            remedy += ", or pass --deployed to grade the server's"
        subject = f"this checkout defines the {kind} {name!r} in {files}"
        if len(found) > 1 or not all(map(_only_declares, found.values())):
            raise ConfigError(f"{subject}, which no suite file imports. {remedy}.")
        try:
            module = self._workspace.importer.import_file(next(iter(found)))
        except (Exception, SystemExit) as error:
            cause = shorten(describe_exception(error), 400)
            raise ConfigError(f"{subject}, which did not load: {cause}. {remedy}.") from None
        finally:
            learn_secrets()
        return dataclasses.replace(catalog, modules=[*catalog.modules, module])

    @functools.cached_property
    def _texts(self) -> dict[Path, str]:
        texts, ours = {}, checkout_of(self._settings.root)
        for current, folders, files in os.walk(self._settings.root):
            here = Path(current)
            theirs = checkout_at(here) if ".git" in files else None
            is_foreign = bool(ours and theirs and ours.is_other_worktree(theirs))
            is_environment = not ENVIRONMENT_MARKS.isdisjoint(folders + files)
            if here != self._settings.root and (is_foreign or is_environment):
                folders.clear()
                continue
            folders[:] = sorted(
                name
                for name in folders
                if name not in _SKIPPED_FOLDERS and self._wants(here / name)
            )
            for path in (here / name for name in sorted(files) if _is_app_file(name)):
                if self._wants(path) and path.is_file() and os.access(path, os.R_OK):
                    texts[path] = path.read_text("utf-8-sig", "replace")
        return texts

    def _wants(self, path: Path) -> bool:
        from_root = path.relative_to(self._settings.root).as_posix()
        return not path.name.startswith(".") and not any(
            fnmatch.fnmatchcase(spelling, pattern.removeprefix("./").strip("/").removeprefix("**/"))
            for pattern in self._settings.exclude
            for spelling in (path.name, from_root, self._workspace.relative(path))
        )


def _is_app_file(name: str) -> bool:
    is_test = name.startswith("test_") or name.endswith(("_test.py", "conftest.py", *SUFFIXES))
    return name.endswith(".py") and not is_test


def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _defines(tree: ast.Module, kind: str, name: str, parameter: str | None) -> bool:
    constants = {
        target.id: node.value.value
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def name_given(call: ast.expr) -> object:
        if not isinstance(call, ast.Call):
            return None
        given = next((k.value for k in call.keywords if k.arg == "name"), None)
        given = given or next(iter(call.args), None)
        if isinstance(given, ast.Name):
            return constants.get(given.id)
        return given.value if isinstance(given, ast.Constant) else None

    # A grader's function has no decorator or builder: it is known by its one parameter.
    definers = _DEFINERS.get(kind, ())
    for node in tree.body:
        if isinstance(node, _FUNCTIONS):
            makers = [each for each in node.decorator_list if _called(each) in definers]
            if any((name_given(each) or node.name) == name for each in makers):
                return True
            parameters = [argument.arg for argument in node.args.args]
            if node.name == name and parameters == [parameter]:
                return True
        value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
        if value and _called(value) in definers and name_given(value) == name:
            return True
    return False


def _called(node: ast.AST) -> str | None:
    function = node.func if isinstance(node, ast.Call) else node
    return getattr(function, "id", None) or getattr(function, "attr", None)


def _only_declares(tree: ast.Module) -> bool:
    """Whether the file is no script: one that deploys, say, must not be imported unasked."""

    def declares(node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            guards = ("__name__ == '__main__'", "TYPE_CHECKING")
            return ast.unparse(node.test).endswith(guards) and not node.orelse
        if isinstance(node, ast.Assign | ast.AnnAssign):
            calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
            return own.isdisjoint(map(_called, calls))
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return is_docstring or isinstance(node, _DECLARATIONS)

    own = {"ensure", "Client", *(node.name for node in tree.body if isinstance(node, _FUNCTIONS))}
    return all(map(declares, tree.body))


@dataclass
class Supplied:
    """What the checkout has of all that a suite names, directly or through its flows and agents."""

    catalog: Catalog
    saved: Sequence[JsonObject]
    sources: Sources | None
    # The flows and agents that are data, which a server can be sent.
    definitions: dict[TargetName, DefinedTarget] = field(default_factory=dict)
    # What is Python and so runs only here, such as "the check 'is_polite'".
    code: list[str] = field(default_factory=list)
    _has: dict[TargetName, bool] = field(default_factory=dict)

    def add_target(self, wanted: TargetName, held: Target | None = None) -> bool:
        """Follow a flow or an agent to its parts. Returns whether the checkout defines it."""
        names = {t["id"]: t["name"] for t in self.saved if t["type"] == wanted.type}
        wanted = TargetName(wanted.type, names.get(wanted.name, wanted.name))
        if wanted in self._has:
            return self._has[wanted]
        target = held or self.catalog.find_target(wanted)
        if target is None and self._load(wanted.type, wanted.name):
            target = self.catalog.find_target(wanted)
        self._has[wanted] = target is not None
        if isinstance(target, DefinedTarget):
            self.definitions[wanted] = target
        elif target is not None:
            self.code.append(f"the {wanted.type} {wanted.name!r}")
        self._add_parts(target or Catalog(saved=self.saved).find_target(wanted))
        return target is not None

    def add_cases(self, entries: Sequence[SuiteCase]) -> str | None:
        """Follow the cases' graders. Returns any code that is needed even with no added case."""
        self._add_graders([entry for entry in entries if not entry.added])
        needed = next(iter(self.code), None)
        for entry in (entry for entry in entries if entry.added):
            # One that names something unusable is errored by itself, when it is planned.
            with suppress(ConfigError):
                self._add_graders([entry])
        return needed

    def _add_graders(self, entries: Sequence[SuiteCase]) -> None:
        graders = graders_of(entries)
        found: dict[str, bool] = {}
        for given in graders:
            grader = given.grader if isinstance(given, calibration) else given
            if isinstance(grader, judge) and grader.judge_flow_id:
                self.add_target(TargetName("flow", grader.judge_flow_id))
            elif (code := grader.code) and not found.get(name := f"the {code.role} {code.name!r}"):
                found[name] = code.fn is not None or (name not in found and self._binds(code))
        self.code += [name for name, is_here in found.items() if is_here]

    def _add_parts(self, target: Target | None) -> None:
        for part in _parts(target):
            if isinstance(part, RunAgent):
                self.add_target(TargetName("agent", part.name), part.agent)
            elif self._has_tool(part):
                self.code.append(f"the tool {part.name!r}")

    def _has_tool(self, tool: ToolRef) -> bool:
        return bool(tool.fn or self.catalog.find_tool(tool.name)) or self._load("tool", tool.name)

    def _binds(self, code: Code) -> bool:
        try:
            self.catalog.function_for(code)
        except ConfigError:
            return self._load(code.role, code.name, code.parameter)
        return True

    def _load(self, kind: str, name: str, parameter: str | None = None) -> bool:
        before = self.catalog
        if self.sources:
            self.catalog = self.sources.load(before, kind, name, parameter)
        return self.catalog is not before


def _parts(target: Target | None) -> Iterator[ToolRef | RunAgent]:
    if isinstance(target, Agent):
        yield from target.loop.tools.values()
    elif isinstance(target, DeclaredFlow):
        for action in (step.action for step in target.steps if step.enabled):
            if isinstance(action, Prompt):
                yield from action.loop.tools.values()
            elif isinstance(action, CallTool):
                yield action.tool
            elif isinstance(action, RunAgent):
                yield action
