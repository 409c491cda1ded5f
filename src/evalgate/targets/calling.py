"""Calls the user's code, sync or async."""

import inspect
from collections.abc import Callable
from typing import Any

from evalgate.targets.workers import in_thread


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def call(fn: Callable[..., Any], *args: Any) -> Any:
    return await (fn(*args) if is_async(fn) else in_thread(fn, *args))


async def call_fully(fn: Callable[..., Any], *args: Any) -> Any:
    """Also awaits what a plain function returns, as in `lambda: fetch(url)`."""
    value = await call(fn, *args)
    return await value if inspect.isawaitable(value) else value
