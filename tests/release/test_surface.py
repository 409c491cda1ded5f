"""What users' code, pipelines and bookmarks rely on. Additions pass; removals fail.

To pin what a release adds, run `python -m support.surface` in tests/.
"""

import re

import pytest
from support import surface

KINDS = ["python", "command", "route", "setting", "yaml", "mcp", "extra", "action"]


@pytest.fixture(scope="module")
def current():
    return surface.current()


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_removed(current, kind):
    pinned = {fact for fact in surface.pinned() if fact.startswith(kind)}
    assert pinned
    assert sorted(fact for fact in pinned - current if " requires " not in fact) == []


def test_no_existing_call_needs_a_new_argument(current):
    pinned = surface.pinned()
    demands = filter(None, (re.fullmatch("(.+) requires .+", fact) for fact in current - pinned))
    assert [demand[0] for demand in demands if demand[1] in pinned] == []
