"""Which suites and cases an invocation covers. Whatever is asked for must match something."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalgate.definitions.discovery import SUFFIX, FoundSuite, Workspace
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import SuiteCase
from evalgate.schema.errors import ConfigError, suggestion

NOTHING = "so nothing would be checked"


@dataclass(frozen=True)
class Selection:
    filters: Sequence[str] = ()
    keyword: str | None = None
    tags: Sequence[str] = ()
    exclude_tags: Sequence[str] = ()
    # Where the command was typed: a shell completes paths from there.
    typed_in: Path | None = None

    def suites(self, workspace: Workspace) -> list[FoundSuite]:
        found = workspace.suites
        if not found:
            raise ConfigError(
                f"No *{SUFFIX} file is under {workspace.folder}, {NOTHING}. "
                "Run `evalgate init` for a first suite, or point --cwd at yours."
            )
        chosen: set[str] = set()
        for text in self.filters:
            paths = {posixpath.normpath(text.replace(os.sep, "/"))} if text else set()
            if text and (typed := (self.typed_in or workspace.folder) / text).exists():
                paths.add(workspace.relative(typed.resolve()))
            matched = {f.suite.name for f in found if f.suite.name == text or _under(f, paths)}
            if not matched and text.endswith(".py") and not text.endswith(SUFFIX):
                raise ConfigError(
                    f"{text} is not a suite file, {NOTHING} for it. Its name must end in {SUFFIX}."
                )
            if not matched:
                known = {
                    name for f in found for name in (f.suite.name, f.file.removesuffix(SUFFIX))
                }
                raise ConfigError(
                    f"The filter {text!r} matches no file, folder or suite, {NOTHING} for it. "
                    + suggestion(text, known)
                )
            chosen |= matched
        return [f for f in found if f.suite.name in chosen or not self.filters]

    @property
    def case_filter(self) -> CaseFilter:
        return CaseFilter(self.keyword, self.tags, self.exclude_tags)

    def cases(self, entries: Sequence[SuiteCase]) -> Sequence[SuiteCase]:
        return self.case_filter.apply(entries)

    def coverage(
        self, chosen: Sequence[FoundSuite]
    ) -> Callable[[str, str, Sequence[str]], bool] | None:
        """Whether a case of an earlier run is within what was asked for now. None is all."""
        if not (self.filters or self.keyword or self.tags or self.exclude_tags):
            return None
        names, wanted = {found.suite.name for found in chosen}, self.case_filter
        return lambda suite, case, tags: (
            (suite in names or not self.filters) and wanted.admits(case, tags)
        )

    def idle_exclusions(self, workspace: Workspace) -> list[str]:
        """Only a warning: a pipeline may exclude a tag that no case has yet."""
        if not self.exclude_tags:
            return []
        known = {tag for f in workspace.suites for case in f.suite.cases for tag in case.tags}
        return [
            f"--exclude-tag {tag} excludes nothing: no case has that tag. {suggestion(tag, known)}"
            for tag in self.exclude_tags
            if tag not in known
        ]

    def require_matches(self, suites: Sequence[Sequence[SuiteCase]]) -> None:
        if self.tags:
            known = {tag for entries in suites for entry in entries for tag in entry.case.tags}
            for tag in self.tags:
                if tag not in known:
                    raise ConfigError(
                        f"No case has the tag {tag!r}, {NOTHING} for it. {suggestion(tag, known)}"
                    )
        if not any(self.cases(entries) for entries in suites):
            asked = [f"-k {self.keyword!r}"] if self.keyword else []
            asked += [f"--tag {tag}" for tag in self.tags]
            asked += [f"--exclude-tag {tag}" for tag in self.exclude_tags]
            raise ConfigError(
                f"No case matches {' '.join(asked) or 'the selection'}, {NOTHING}. "
                "`evalgate list` shows the cases."
            )


def _under(found: FoundSuite, paths: set[str]) -> bool:
    file_id = found.file.removesuffix(SUFFIX)
    return any(
        path in (".", found.file, file_id, posixpath.basename(file_id))
        or found.file.startswith(f"{path}/")
        for path in paths
    )
