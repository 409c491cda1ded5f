"""Keeps the names of the tools that mocks can stand in for."""

import gc
import re
import weakref
from collections.abc import Callable
from typing import Any

from evalgate.schema.lazy_regex import lazy_regex

# How frameworks word the result of a call that they did not pass on to its tool.
_NOT_RUN = lazy_regex(
    r"\A\W*(an )?error\b|validation error|Fix the errors and try again|User rejected the tool call"
    r"|not approved|tool call was (denied|interrupted)|Tool not executed|call limit exceeded",
    re.IGNORECASE,
)

_decorated: set[str] = set()
# What `mockable` returned counts only while it is held, since its originals are still real.
_copies: dict[str, "weakref.WeakSet[Callable[..., Any]]"] = {}
# The copies whose framework may answer a call itself, as when a person rejects it.
_gated: set[str] = set()
_has_new_copies = False


def declare(name: str) -> None:
    _decorated.add(name)


def declare_copy(name: str, wrapper: Callable[..., Any], *, is_gated: bool = False) -> None:
    global _has_new_copies
    _copies.setdefault(name, weakref.WeakSet()).add(wrapper)
    _has_new_copies = True
    if is_gated:
        _gated.add(name)


def forget_dropped_copies() -> None:
    """Collect the copies that nothing uses, which frameworks leave in reference cycles."""
    global _has_new_copies
    if _has_new_copies:
        _has_new_copies = False
        gc.collect()


def is_tool_name(name: str) -> bool:
    return name in _decorated or bool(_copies.get(name))


def was_dropped(name: str) -> bool:
    """Whether `mockable` was given this tool, and its result was not kept."""
    return name in _copies and not is_tool_name(name)


def declared_tool_names() -> frozenset[str]:
    return frozenset([*_decorated, *filter(is_tool_name, list(_copies))])


def seems_not_run(result: str) -> bool:
    return bool(_NOT_RUN.search(result))


def may_be_from_original(name: str, result: str) -> bool:
    """Whether a result that did not come through a tool's copy seems to be the original's."""
    return name in _copies and name not in _gated and not seems_not_run(result)
