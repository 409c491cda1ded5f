"""Joins several finished runs, so that each is a variant of the suites that they share."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Results, SuiteResult
from evalgate.schema.text import shorten

# What may tell the runs of a suite apart, the most telling first.
_NAMES: tuple[Callable[[SuiteResult], str | None], ...] = (
    lambda suite: suite.variant,
    lambda suite: suite.label,
    lambda suite: suite.model,
)


def as_variants(runs: Mapping[str, Results]) -> Results:
    """Join results that are keyed by the file or id that they came from."""
    whole = Results()
    groups: dict[str, list[tuple[str, SuiteResult]]] = {}
    for source, results in runs.items():
        if shard := results.shard:
            raise ConfigError(
                f"The run {source} is only shard {shard.index}/{shard.count}. "
                "Use the report that `evalgate merge --json FILE` writes."
            )
        whole.problems += [replace(p, message=f"{source}: {p.message}") for p in results.problems]
        whole.selected = whole.selected or results.selected
        whole.duration_ms += results.duration_ms
        for suite in results.suites:
            groups.setdefault(suite.name, []).append((source, suite))
    sources = [{source for source, _ in group} for group in groups.values()]
    shared = set().union(*(each for each in sources if len(each) > 1))
    for source in runs:
        if source not in shared:
            names = shorten(", ".join(suite.name for suite in runs[source].suites)) or "none"
            raise ConfigError(
                f"{source} shares no suite with the others, so it would be compared with nothing. "
                f"Its suites are: {names}. Name runs of the same suite."
            )
    for group in groups.values():
        for (_, suite), name in zip(group, _names(group), strict=True):
            suite.variant, suite.variant_is_alias = name, name != suite.variant
            whole.suites.append(suite)
    return whole


def _names(group: list[tuple[str, SuiteResult]]) -> list[str | None]:
    for name_of in _NAMES:
        names = [name_of(suite) for _, suite in group]
        if all(names) and len(set(names)) == len(names):
            return names
    counts = Counter(source for source, _ in group)
    return [f"{source}: {s.variant}" if counts[source] > 1 else source for source, s in group]
