"""Selects the project, suites and cases of an invocation. Whatever is asked for must match."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalgate.definitions.discovery import FoundSuite, Workspace, project_of, suite_files
from evalgate.definitions.filenames import ENDINGS, PATTERNS, file_id, is_suite_file
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.policy import as_reported
from evalgate.pipeline.last_failed import Failures, LastFailed
from evalgate.pipeline.settings import (
    Settings,
    folders,
    load_settings,
    peek_exclusions,
    project_values,
)
from evalgate.schema.case_names import typed_name
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.paths import relative_path
from evalgate.schema.results import SuiteResult
from evalgate.schema.text import plural, shorten
from evalgate.schema.variants import is_selected

NOTHING = "so nothing would be checked"
# Takes the working folder and every suite file, and keeps the files that were asked for.
Choose = Callable[[Path, list[Path]], list[Path]]


def load_project_settings(cwd: Path | None, choose: Choose, **flags: Any) -> Settings:
    """Load the settings of the project that holds the chosen suite files. Imports none of them."""
    files, root, project = _locate(cwd, choose)
    settings = load_settings(cwd, root=root, project=project, **flags)
    require_settings_apply(settings, files)
    return settings


def _locate(cwd: Path | None, choose: Choose) -> tuple[list[Path], Path, Path | None]:
    """Find the chosen suite files, their root, and the nested project whose settings apply."""
    folder, root = folders(cwd)
    files = choose(folder, suite_files(root, folder, peek_exclusions(root)))
    projects = _projects(files, root) or [root]
    if root in projects:
        return files, root, None
    return files, project_of(Path(os.path.commonpath(projects)), root), projects[0]


def require_settings_apply(settings: Settings, files: Iterable[Path]) -> None:
    """Refuse suite files whose own project would run them with other settings."""
    used = settings.project or settings.root
    values = functools.cache(lambda project: project_values(project, settings))
    for project in _projects(files, settings.root):
        if project == used or (theirs := values(project)) == (ours := values(used)):
            continue
        names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        nested = project if project != settings.root else used
        raise ConfigError(
            f"The settings in {project / 'pyproject.toml'} differ from those of {used} "
            f"({', '.join(names)}), and one run has one set of settings. Run each project by "
            f"itself, as with --cwd {relative_path(nested, settings.folder)}, or list it under "
            "`exclude`."
        )


def _projects(files: Iterable[Path], root: Path) -> list[Path]:
    return sorted({project_of(folder, root) for folder in {file.parent for file in files}})


@dataclass(frozen=True)
class Selection:
    filters: Sequence[str] = ()
    keyword: Sequence[str] | None = None
    tags: Sequence[str] = ()
    exclude_tags: Sequence[str] = ()
    # Where the command was typed: a shell completes paths from there.
    typed_in: Path | None = None
    # The settings in force, which must be those of every suite that is selected.
    settings: Settings | None = None
    # Those of --case.
    names: Sequence[str] = ()
    # Whether to keep only the cases that did not pass when they last ran.
    failed: bool = False
    # Those cases, for a run that is resumed. By default they are read from the project's list.
    failures: Failures | None = None
    # As typed after --shard. The selection is split only once it is planned.
    shard: str | None = None
    # Those of --variant.
    variants: Sequence[str] = ()

    def load_settings(self, cwd: Path | None, **flags: Any) -> tuple["Selection", Settings]:
        """Load the settings of the selected project, and tie the selection to them."""
        settings = load_project_settings(cwd, self.files, **flags)
        return replace(self, settings=settings), settings

    def project_root(self, cwd: Path | None) -> Path:
        return _locate(cwd, self.files)[1]

    def files(self, folder: Path, files: list[Path]) -> list[Path]:
        """Keep the suite files that the filters name. A suite's name selects no file yet."""
        paths = {path for text in self.filters for path in self._paths(text, folder)}
        return [f for f in files if not self.filters or _under(_relative(f, folder), paths)]

    def _paths(self, text: str, folder: Path) -> set[str]:
        paths = {posixpath.normpath(text.replace(os.sep, "/"))} if text else set()
        if text and os.path.exists(typed := (self.typed_in or folder) / text):
            paths.add(_relative(typed.resolve(), folder))
        return paths

    def suites(self, workspace: Workspace) -> list[FoundSuite]:
        found = workspace.suites
        if not found:
            raise ConfigError(
                f"No {PATTERNS} file is under {workspace.folder}, {NOTHING}. "
                "Run `evalgate init` for a first suite, or point --cwd at yours."
            )
        chosen: set[str] = set()
        for text in self.filters:
            paths = self._paths(text, workspace.folder)
            matched = {f.suite.name for f in found if f.suite.name == text or _under(f.file, paths)}
            if not matched and text.endswith((".py", ".yaml", ".yml")) and not is_suite_file(text):
                raise ConfigError(
                    f"{text} is not a suite file, {NOTHING} for it. Its name must end in {ENDINGS}."
                )
            if not matched:
                known = {name for f in found for name in (f.suite.name, file_id(f.file))}
                raise ConfigError(
                    f"The filter {text!r} matches no file, folder or suite, {NOTHING} for it. "
                    + suggestion(text, known)
                )
            chosen |= matched
        suites = [f for f in found if f.suite.name in chosen or not self.filters]
        if self.settings:
            require_settings_apply(self.settings, (f.path for f in suites))
        return suites

    def in_variants(self, chosen: Sequence[FoundSuite], settings: Settings) -> list[FoundSuite]:
        """List each suite once for every variant that it is to run in."""
        if not (self.variants or settings.variant_models or any(f.suite.variants for f in chosen)):
            return [*chosen]
        from evalgate.pipeline.variants import choose_variants

        runs = choose_variants([found.suite for found in chosen], settings, self.variants)
        pairs = zip(chosen, runs, strict=True)
        return [replace(found, suite=suite) for found, suites in pairs for suite in suites]

    @property
    def case_filter(self) -> CaseFilter:
        return CaseFilter(self.keyword, self.tags, self.exclude_tags, self.names or None)

    @property
    def has_every_case(self) -> bool:
        """Whether each suite that is selected runs whole."""
        return not (self.case_filter.is_set or self.failed)

    def cases(self, suite: str, entries: Sequence[SuiteCase]) -> Sequence[SuiteCase]:
        chosen = self.case_filter.apply(entries)
        if not self.failed:
            return chosen
        return [entry for entry in chosen if self._has_failed(suite, entry.case.name)]

    def notes(self, chosen: int, total: int) -> list[str]:
        """Say what --failed left out of a suite, since the command does not show it."""
        if not self.failed or chosen == total:
            return []
        return [
            f"--failed ran {chosen:,} of its {plural(total, 'case')}; the rest were not checked"
        ]

    @functools.cached_property
    def last_failures(self) -> Failures:
        assert self.settings
        return self.failures or LastFailed(self.settings.root).read()

    def _has_failed(self, suite: str, case: str) -> bool:
        return as_reported(case) in self.last_failures.get(as_reported(suite), ())

    def coverage(
        self, chosen: Sequence[FoundSuite]
    ) -> Callable[[SuiteResult, str, Sequence[str]], bool] | None:
        """Whether a case of an earlier run is within what was asked for now. None is all."""
        if self.has_every_case and not (self.filters or self.variants):
            return None
        names, wanted = {found.suite.name for found in chosen}, self.case_filter
        return lambda suite, case, tags: (
            (suite.name in names or not self.filters)
            and is_selected(suite.variant, self.variants)
            and wanted.admits(case, tags)
            and (not self.failed or self._has_failed(suite.title, case))
        )

    def idle_exclusions(self, workspace: Workspace) -> list[str]:
        """Warn of excluded tags that no case has. No error: a pipeline may be ahead of them."""
        if not self.exclude_tags:
            return []
        known = {tag for f in workspace.suites for case in f.suite.cases for tag in case.tags}
        return [
            f"--exclude-tag {tag} excludes nothing: no case has that tag. {suggestion(tag, known)}"
            for tag in self.exclude_tags
            if tag not in known
        ]

    def require_matches(self, by_suite: Mapping[str, Sequence[SuiteCase]]) -> None:
        suites = list(by_suite.values())
        if self.tags:
            known = {tag for entries in suites for entry in entries for tag in entry.case.tags}
            for tag in self.tags:
                if tag not in known:
                    raise ConfigError(
                        f"No case has the tag {tag!r}, {NOTHING} for it. {suggestion(tag, known)}"
                    )
        for text in self.keyword or ():
            if not any(CaseFilter(text).apply(entries) for entries in suites):
                names = {entry.case.name for entries in suites for entry in entries}
                raise ConfigError(
                    f"No case matches -k {text!r}, {NOTHING} for it. "
                    + shorten(suggestion(text, names), 400)
                )
        if self.names:
            self._require_names([entry for entries in suites for entry in entries])
        if not any(self.case_filter.apply(entries) for entries in suites):
            asked = [f"-k {text!r}" for text in self.keyword or ()]
            asked += [f"--tag {tag}" for tag in self.tags]
            asked += [f"--exclude-tag {tag}" for tag in self.exclude_tags]
            raise ConfigError(
                f"No case matches {' '.join(asked) or 'the selection'}, {NOTHING}. "
                "`evalgate list` shows the cases."
            )
        if self.failed and not any(self.cases(*suite) for suite in by_suite.items()):
            raise ConfigError(
                f"--failed selects no case, {NOTHING}: each one passed when it last ran here, is "
                "a known failure, or has not run here yet. Run without --failed."
            )

    def _require_names(self, entries: Sequence[SuiteCase]) -> None:
        """Refuse a --case that no case has, or that another filter leaves out."""
        named = [entry.case for entry in CaseFilter(names=self.names).apply(entries)]
        wanted = self.case_filter
        known = {typed_name(case.name) for case in named}
        kept = {typed_name(case.name) for case in named if wanted.admits(case.name, case.tags)}
        for name in map(typed_name, self.names):
            if name not in known:
                hint = _nearest(name, [typed_name(entry.case.name) for entry in entries])
                raise ConfigError(f"No selected case is named {name!r}, {NOTHING} for it. {hint}")
            if name not in kept:
                raise ConfigError(
                    f"--case {name!r} is left out by -k, --tag or --exclude-tag, {NOTHING} for it."
                )


def _nearest(name: str, names: list[str]) -> str:
    if holding := [each for each in names if name.casefold() in each.casefold()]:
        return f"Did you mean {min(holding, key=len)!r}? -k takes a part of a name."
    return shorten(suggestion(name, set(names)), 400)


def _relative(path: Path, folder: Path) -> str:
    return Path(relative_path(path, folder)).as_posix()


def _under(file: str, paths: set[str]) -> bool:
    stem = file_id(file)
    return any(
        path in (".", file, stem, posixpath.basename(stem)) or file.startswith(f"{path}/")
        for path in paths
    )
