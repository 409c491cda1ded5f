"""Gives all of a suite to one xdist worker: its fixture and its score cannot be split."""

from typing import Any

import pytest
from xdist.scheduler import LoadFileScheduling, LoadGroupScheduling, LoadScopeScheduling

from evalgate.definitions.filenames import is_suite_file

_GROUPINGS = {
    "loadfile": LoadFileScheduling,
    "loadgroup": LoadGroupScheduling,
    "loadscope": LoadScopeScheduling,
}


def whole_suite_scheduler(config: pytest.Config, log: Any) -> object:
    """Make a scheduler that groups by suite, and other tests as --dist asks."""
    grouping: Any = _GROUPINGS.get(config.getoption("dist"))

    class WholeSuites(LoadScopeScheduling):  # type: ignore[misc]
        def _split_scope(self, nodeid: str) -> str:
            file, *names = nodeid.split("::")
            if is_suite_file(file) and len(names) > 1:
                return f"{file}::{names[0]}"
            return str(grouping._split_scope(self, nodeid)) if grouping else nodeid

    return WholeSuites(config, log)
