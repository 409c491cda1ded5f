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
        keyword = (self.keyword or "").casefold()
        wanted, unwanted = set(self.tags or ()), set(self.exclude_tags or ())
        names = None if self.names is None else set(self.names)
        return [
            entry
            for entry in entries
            if keyword in entry.case.name.casefold()
            and (not wanted or not wanted.isdisjoint(entry.case.tags))
            and unwanted.isdisjoint(entry.case.tags)
            and (names is None or entry.case.name in names)
        ]
