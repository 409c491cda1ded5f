"""Filters a suite's cases by name and tag."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalgate.definitions.suite import SuiteCase


@dataclass(frozen=True)
class CaseFilter:
    # A text that a case's name must hold, or several, of which it must hold one.
    keyword: str | Sequence[str] | None = None
    tags: Sequence[str] | None = None
    exclude_tags: Sequence[str] | None = None
    names: Sequence[str] | None = None

    @property
    def keywords(self) -> Sequence[str]:
        return [self.keyword] if isinstance(self.keyword, str) else self.keyword or ()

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
            (not self.keyword or any(text.casefold() in name.casefold() for text in self.keywords))
            and (not self.tags or any(tag in self.tags for tag in tags))
            and not any(tag in (self.exclude_tags or ()) for tag in tags)
        )
