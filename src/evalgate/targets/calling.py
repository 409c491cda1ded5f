"""Names and calls the user's functions, sync or async."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from evalgate.targets.workers import in_thread


def without_partial(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def function_name(fn: object) -> str | None:
    """None for a lambda."""
    fn = without_partial(fn)
    name = getattr(fn, "__name__", type(fn).__name__)
    return None if name == "<lambda>" else name


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def call(fn: Callable[..., Any], *args: Any) -> Any:
    return await (fn(*args) if is_async(fn) else in_thread(fn, *args))


async def call_fully(fn: Callable[..., Any], *args: Any) -> Any:
    """Also awaits what a plain function returns, as in `lambda: fetch(url)`."""
    value = await call(fn, *args)
    return await value if inspect.isawaitable(value) else value
