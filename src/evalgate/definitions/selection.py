"""Filters a suite's cases by name and tag."""

import functools
from collections.abc import Sequence

from evalgate.definitions.suite import SuiteCase
from evalgate.schema.case_names import typed_name
from evalgate.schema.dataclass import dataclass


@dataclass(frozen=True)
class CaseFilter:
    # A text that a case's name must hold, or several, of which it must hold one.
    keyword: str | Sequence[str] | None = None
    tags: Sequence[str] | None = None
    exclude_tags: Sequence[str] | None = None
    # Whole names, as written or as `typed_name` spells them.
    names: Sequence[str] | None = None

    @property
    def is_set(self) -> bool:
        return bool(self.keyword or self.tags or self.exclude_tags) or self.names is not None

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.names or ())

    @property
    def keywords(self) -> Sequence[str]:
        return [self.keyword] if isinstance(self.keyword, str) else self.keyword or ()

    def apply(self, entries: Sequence[SuiteCase]) -> Sequence[SuiteCase]:
        if not self.is_set:
            return entries
        return [entry for entry in entries if self.admits(entry.case.name, entry.case.tags)]

    def admits(self, name: str, tags: Sequence[str]) -> bool:
        return (
            (not self.keyword or any(text.casefold() in name.casefold() for text in self.keywords))
            and (not self.tags or any(tag in self.tags for tag in tags))
            and (self.names is None or name in self._names or typed_name(name) in self._names)
            and not any(tag in (self.exclude_tags or ()) for tag in tags)
        )
