"""Finds and loads a project's suite files and apps, and the projects nested in it."""

import fnmatch
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from pathlib import Path
from types import ModuleType
from typing import Any

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.checkouts import (
    ENVIRONMENT_MARKS,
    CheckoutGuard,
    checkout_at,
    checkout_of,
)
from evalgate.definitions.filenames import (
    YAML_SUFFIXES,
    NotASuite,
    is_misnamed_suite,
    is_suite_file,
)
from evalgate.definitions.imports import Importer
from evalgate.definitions.suite import Definition, Suite, track_definitions
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.paths import relative_path
from evalgate.schema.results import Problem
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.text import shorten_middle
from evalgate.schema.tracebacks import user_frames, user_traceback
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.trace import describe_exception


def settings_table(folder: Path) -> dict[str, Any] | None:
    """Read [tool.evalgate] from the folder's pyproject.toml."""
    if not os.path.isfile(path := folder / "pyproject.toml"):
        return None
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("evalgate")
        return None if table is None else dict(table.items())
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 TOML: {error}") from None


def project_of(folder: Path, root: Path) -> Path:
    """Find the nearest project at or above `folder`, going no higher than `root`."""
    below = (p for p in (folder, *folder.parents) if root in p.parents)
    return next((p for p in below if settings_table(p) is not None), root)


def own_exclusions(folder: Path) -> list[str]:
    """Read a project's `exclude`. Faults are reported when its settings are loaded."""
    try:
        given = (settings_table(folder) or {}).get("exclude")
    except ConfigError:
        return []
    items = given.split(",") if isinstance(given, str) else given
    return [i.strip() for i in items if isinstance(i, str)] if isinstance(items, list) else []


_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "site-packages"}


@dataclass(frozen=True, eq=False)
class FoundSuite:
    suite: Suite
    path: Path
    # Relative to the working folder, with forward slashes.
    file: str
    module: ModuleType


@dataclass
class Workspace:
    """The user's code, loaded."""

    folder: Path
    importer: Importer
    checkout: CheckoutGuard
    catalog: Catalog = field(default_factory=Catalog)
    suites: list[FoundSuite] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def relative(self, path: str | Path) -> str:
        return Path(relative_path(path, self.folder)).as_posix()

    def require_loaded(self) -> None:
        if self.problems:
            raise ConfigError("\n".join(f"{p.file}: {p.message}" for p in self.problems))


def load_apps(root: Path, folder: Path, apps: Sequence[str]) -> Workspace:
    workspace = Workspace(folder, Importer(root, folder), CheckoutGuard(_searched(root, folder)))
    for app in apps:
        _load(workspace, app, functools.partial(workspace.importer.import_app, app))
    learn_secrets()
    return workspace


def discover(root: Path, folder: Path, apps: Sequence[str], exclude: Sequence[str]) -> Workspace:
    def unreadable(error: OSError) -> None:
        message = f"The folder cannot be read ({error.strerror}). Fix that, or `exclude` it."
        workspace.problems.append(Problem(message, workspace.relative(error.filename)))

    def misnamed(path: Path) -> None:
        message = (
            "It holds a suite, which never runs under this name. End its name in .eval.yaml, or "
            "list it under `exclude`."
        )
        workspace.problems.append(Problem(message, workspace.relative(path)))

    def load(path: Path) -> ModuleType:
        if not path.name.endswith(YAML_SUFFIXES):
            return workspace.importer.import_file(path)
        from evalgate.definitions.suitefiles.load import import_suites

        try:
            return import_suites(path, workspace.importer)
        except NotASuite:
            others.append(path)
            raise

    others: list[Path] = []
    by_name: dict[str, FoundSuite] = {}
    loaded: dict[str, list[Suite]] = {}
    with track_definitions() as defined:
        workspace = load_apps(root, folder, apps)
        for path in suite_files(root, folder, exclude, unreadable, misnamed):
            file = workspace.relative(path)
            module = _load(workspace, file, functools.partial(load, path))
            if module is None:
                continue
            suites = loaded[str(path)] = list(_suites_in(module))
            if not suites:
                remedy = "Assign one: suite = define_eval(...), or list the file under `exclude`."
                workspace.problems.append(Problem(f"It defines no suite. {remedy}", file))
            for suite in suites:
                _register(workspace, by_name, FoundSuite(suite, path, file, module))
    for lost in _unassigned(defined, loaded):
        message = (
            f"Line {lost.source.line} defines the suite {lost.suite.name!r}, which never runs. "
            "Assign it to a module-level name of its own, or add it to a module-level list."
        )
        workspace.problems.append(Problem(message, workspace.relative(lost.source.file)))
    workspace.suites = sorted(by_name.values(), key=lambda found: found.file)
    if others:
        _excuse_case_files(workspace, others)
    learn_secrets()
    return workspace


def _excuse_case_files(workspace: Workspace, others: list[Path]) -> None:
    """Let a case file that a suite reads have a name such as `tickets.eval.yaml`."""
    read = {case.source.file for f in workspace.suites for case in f.suite.cases if case.source}
    excused = {workspace.relative(path) for path in others if str(path.resolve()) in read}
    workspace.problems[:] = [each for each in workspace.problems if each.file not in excused]


def _unassigned(defined: list[Definition], loaded: dict[str, list[Suite]]) -> list[Definition]:
    """Find the suites that a suite file made and did not keep.

    Another module's own suites are its business, as are those that a helper makes on the way
    to the one that it returns.
    """
    kept = [suite for suites in loaded.values() for suite in suites]
    # A copy made with dataclasses.replace shares its entries.
    entries = {id(suite.entries) for suite in kept}
    used_helpers = {each.helper_call for each in defined if id(each.suite.entries) in entries}
    return [
        each
        for each in defined
        if each.source.file in loaded
        and id(each.suite.entries) not in entries
        and (each.helper_call is None or each.helper_call not in used_helpers)
        and not any(_same(each.suite, suite) for suite in kept if suite.name == each.suite.name)
    ]


def _searched(root: Path, folder: Path) -> Path:
    return root if folder in root.parents else folder


def _patterns(exclude: Sequence[str]) -> list[str]:
    patterns = [p.removeprefix("./").strip("/") for p in exclude]
    return patterns + [p.removeprefix("**/") for p in patterns]


def suite_files(
    root: Path,
    folder: Path,
    exclude: Sequence[str],
    unreadable: Callable[[OSError], None] | None = None,
    misnamed: Callable[[Path], None] | None = None,
) -> list[Path]:
    """List the suite files under the working folder, or under a project that is nested in it."""
    top = _searched(root, folder)
    # The patterns, by the folder that they are relative to.
    excluded = dict.fromkeys((root, folder), _patterns(exclude)) if exclude else {}
    walked = [top]
    found: list[Path] = []

    def wanted(path: Path) -> bool:
        return not path.name.startswith(".") and not any(
            fnmatch.fnmatchcase(spelling, pattern)
            for base, patterns in excluded.items()
            if path.is_relative_to(base)
            for spelling in (path.name, path.relative_to(base).as_posix())
            for pattern in patterns
        )

    def is_other_worktree(here: Path) -> bool:
        ours, theirs = checkout_of(top), checkout_at(here)
        return bool(ours and theirs and ours.is_other_worktree(theirs))

    def is_new(folder: Path) -> bool:
        """A link is followed unless it leads into, or above, what is walked anyway."""
        if not folder.is_symlink():
            return True
        real = folder.resolve()
        if any(real.is_relative_to(seen) or seen.is_relative_to(real) for seen in walked):
            return False
        walked.append(real)
        return True

    for current, folders, files in os.walk(top, onerror=unreadable, followlinks=True):
        here = Path(current)
        if here != top:
            names = folders + files
            if ENVIRONMENT_MARKS.intersection(names) or (
                ".git" in names and is_other_worktree(here)
            ):
                folders.clear()
                continue
            if "pyproject.toml" in files and (own := own_exclusions(here)):
                excluded[here] = _patterns(own)
        folders[:] = [
            name
            for name in sorted(folders)
            if name not in _SKIPPED_FOLDERS and wanted(here / name) and is_new(here / name)
        ]
        found += (here / name for name in files if is_suite_file(name) and wanted(here / name))
        for name in files:
            if misnamed and is_misnamed_suite(here, name) and wanted(here / name):
                misnamed(here / name)
    return sorted(found, key=Path.as_posix)


def _load(workspace: Workspace, file: str, load: Callable[[], ModuleType]) -> ModuleType | None:
    try:
        module = load()
    except Interrupted:
        raise
    except BaseException as error:
        learn_secrets()
        post_mortem(error)
        workspace.checkout.check_imports()
        workspace.problems.append(Problem(_load_failure(workspace, error), file))
        return None
    workspace.checkout.check_imports()
    workspace.catalog.modules.append(module)
    return module


def _load_failure(workspace: Workspace, error: BaseException) -> str:
    cause = shorten_middle(describe_exception(error), 2000)
    cause = cause.replace(os.path.join(workspace.folder, ""), "")
    if isinstance(error, EvalgateError):
        frames = user_frames(error)
        at = f" ({workspace.relative(frames[-1].filename)}:{frames[-1].lineno})" if frames else ""
        return f"It did not load{at}: {cause}"
    if isinstance(error, ModuleNotFoundError):
        cause += ". Install it where evalgate runs, or check its name and folder."
    if isinstance(error, SyntaxError | ValueError) and "null bytes" in cause:
        cause += ". If the file was saved as UTF-16, save it again as UTF-8."
    if isinstance(error, SystemExit):
        cause = f'it {cause} when imported. Put that under `if __name__ == "__main__":`.'
    return f"It did not load: {cause}\n{user_traceback(error)}".rstrip()


def _suites_in(module: ModuleType) -> Iterator[Suite]:
    for name, value in list(vars(module).items()):
        if not name.startswith("__"):
            yield from _suites_among(value, depth=2)


def _suites_among(value: object, depth: int) -> Iterator[Suite]:
    if type(value) is Suite:
        yield value
    elif depth and issubclass(type(value), list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:  # type: ignore[attr-defined]
            yield from _suites_among(item, depth - 1)


def _register(workspace: Workspace, by_name: dict[str, FoundSuite], found: FoundSuite) -> None:
    suite = found.suite
    first = by_name.setdefault(suite.name, found)
    if first.suite is suite or _same(first.suite, suite):
        # Imported by another file, a suite still belongs to the one that defines it.
        if suite.source and suite.source.file == str(found.path):
            by_name[suite.name] = found
        return
    places = [
        f"{f.file}:{f.suite.source.line}" if f.suite.source else f.file for f in (first, found)
    ]
    message = f"Two different suites are named {suite.name!r}: {' and '.join(places)}."
    workspace.problems.append(Problem(f'{message} Give one its own name="...".', found.file))


def _same(first: Suite, second: Suite) -> bool:
    """Compare two suites by hash and by their functions, which the hash leaves out."""

    def code(suite: Suite) -> list[object]:
        checks = [g.code and g.code.fn for entry in suite.entries for g in entry.graders]
        target = getattr(suite.target, "fn", suite.target)
        return [target, suite.around_suite, suite.around_case, *checks]

    return first.content_hash == second.content_hash and code(first) == code(second)
