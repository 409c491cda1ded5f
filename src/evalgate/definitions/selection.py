"""Which of a suite's cases are wanted."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalgate.definitions.suite import SuiteCase


@dataclass(frozen=True)
class CaseFilter:
    keyword: str | None = None
    tags: Sequence[str] | None = None
    exclude_tags: Sequence[str] | None = None
    names: Sequence[str] | None = None

    def apply(self, entries: Sequence[SuiteCase]) -> Sequence[SuiteCase]:
        if not (self.keyword or self.tags or self.exclude_tags) and self.names is None:
            return entries
        names = None if self.names is None else set(self.names)
        return [
            entry
            for entry in entries
            if self.admits(entry.case.name, entry.case.tags)
            and (names is None or entry.case.name in names)
        ]

    def admits(self, name: str, tags: Sequence[str]) -> bool:
        return (
            (self.keyword or "").casefold() in name.casefold()
            and (not self.tags or any(tag in self.tags for tag in tags))
            and not any(tag in (self.exclude_tags or ()) for tag in tags)
        )
