"""Keeps a suite's thresholds with its cases, whatever pytest selected of each."""

import os
import re

import pytest

from evalgate.pytest_support.nodes import CaseItem, SuiteItem, SuiteNode, ThresholdItem


def complete_selection(
    node: SuiteNode, selected: list[SuiteItem]
) -> tuple[list[SuiteItem], list[CaseItem]]:
    """Return a suite's tests, with its thresholds last, and the cases that must run for them.

    Selected cases bring the thresholds, as under `evalgate run -k`. A threshold that is asked for
    in its own right reads every case.
    """
    config = node.config
    cases = [item for item in selected if isinstance(item, CaseItem)]
    thresholds = [item for item in selected if isinstance(item, ThresholdItem)]
    failed = _last_failed(config)
    # Such a filter keeps a threshold by chance, and what it left out must not run.
    excludes = "not" in re.findall(r"[^\s()]+", config.getoption("keyword"))
    is_named = any(item.nodeid in failed or _is_an_argument(item) for item in thresholds)
    if (is_named or not cases) and not excludes:
        whole = [item for item in node.cases if not _is_deselected(item)]
        if whole:
            return [*cases, *thresholds], whole
    if not cases:
        config.hook.pytest_deselected(items=thresholds)
        return [], []
    # The cases that failed last are no sample to take a mean of.
    wanted = [] if failed else [item for item in node.thresholds if not _is_deselected(item)]
    _count_as_selected(config, set(wanted))
    return [*cases, *(wanted or thresholds)], cases


def _last_failed(config: pytest.Config) -> dict[str, bool]:
    """The tests that --last-failed selects, if it was given."""
    return config.cache.get("cache/lastfailed", {}) if config.getoption("lf", False) else {}


def _is_an_argument(item: ThresholdItem) -> bool:
    here, names = item.config.invocation_params.dir, item.nodeid.partition("::")[2]
    given = (argument.partition("::") for argument in item.config.args)
    return any(
        rest == names and os.path.samefile(here / path, item.path) for path, _, rest in given
    )


def _is_deselected(item: SuiteItem) -> bool:
    return item.nodeid.startswith(tuple(item.config.getoption("deselect") or ()))


def _count_as_selected(config: pytest.Config, items: set[ThresholdItem]) -> None:
    stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    if items and "deselected" in stats:
        stats["deselected"] = [item for item in stats["deselected"] if item not in items]
        if not stats["deselected"]:
            del stats["deselected"]
