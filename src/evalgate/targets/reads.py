"""Tells from a function's code that it never reads an argument. In doubt, it may."""

import dis
import inspect
from collections.abc import Callable
from typing import Any

_REFLECTION = frozenset({"locals", "vars", "eval", "exec", "f_locals"})


def never_reads(fn: Callable[..., Any], parameter: str, key: str | None = None) -> bool:
    """Whether `fn` leaves a parameter unused or, given a `key`, only looks up others in it."""
    if not inspect.isfunction(fn) or hasattr(fn, "__wrapped__") or hasattr(fn, "__signature__"):
        return False
    code = fn.__code__
    if parameter in code.co_cellvars or not _REFLECTION.isdisjoint(code.co_names):
        return False
    steps = [*dis.get_instructions(code)]
    for at, step in enumerate(steps):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if "FAST" not in step.opname or parameter not in names:
            continue
        if key is None or parameter in names[:-1] or _key(steps[at + 1 : at + 3]) in (None, key):
            return False
    return True


def _key(following: list[dis.Instruction]) -> str | None:
    """Find the text in `["text"]` or `.get("text")`, if the instructions are one of those."""
    match following:
        case [method, text] if method.argval == "get" and text.opname == "LOAD_CONST":
            is_lookup = method.opname in ("LOAD_ATTR", "LOAD_METHOD")
        case [text, index] if text.opname == "LOAD_CONST":
            is_lookup = index.opname == "BINARY_SUBSCR" or index.argrepr == "[]"
        case _:
            return None
    return text.argval if is_lookup and isinstance(text.argval, str) else None
