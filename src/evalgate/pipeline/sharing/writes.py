"""Reads bytecode for writes that every suite in the process would see."""

import dis
import functools
from collections.abc import Sequence
from itertools import pairwise
from types import CodeType

_UPDATES = frozenset({"update", "setdefault", "pop", "popitem", "clear"})
CONSTRUCTORS = ("__init__", "__post_init__", "model_post_init")
_ITEM_WRITES = ("STORE_SUBSCR", "DELETE_SUBSCR")
# Instructions that some versions of Python put between those that matter here.
_PADDING = ("EXTENDED_ARG", "TO_BOOL", "PUSH_NULL", "NOT_TAKEN")

Steps = Sequence[dis.Instruction]


@functools.lru_cache(maxsize=4096)
def changes_process(code: CodeType) -> bool:
    """Whether the function, less those inside it, sets the environment or a module's state."""
    steps = _steps(code)
    return _sets_environment(steps) or _sets_global(steps) or _sets_part_of_global(steps)


@functools.lru_cache(maxsize=4096)
def changes_self(code: CodeType) -> bool:
    """Whether a method sets an attribute of its object, other than a counter or on first use."""
    if not code.co_argcount or code.co_name in CONSTRUCTORS:
        return False
    steps = _steps(code)
    tested = _tested(steps, "LOAD_ATTR")
    return any(
        step.opname == "STORE_ATTR"
        and step.argval not in tested
        and _names(before)[-1] == code.co_varnames[0]
        for before, step in pairwise(steps)
    )


def _steps(code: CodeType) -> Steps:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def _tested(steps: Steps, load: str) -> set[str]:
    """List the names that an `if` tests for truth or for None."""
    return {
        step.argval
        for step, after in pairwise(steps)
        if step.opname == load and after.opname.startswith("POP_JUMP")
    }


def _sets_environment(steps: Steps) -> bool:
    # `environ[key]` begins where `environ` does, however long the key's own code is.
    written = {_start(step) for step in steps if step.opname in _ITEM_WRITES}
    return any(
        step.argval == "environ"
        and step.opname != "IMPORT_FROM"
        and (
            _start(step) in written
            or (after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _UPDATES)
            # It gets another name, or is the left side of `|=`.
            or after.opname.startswith("STORE_")
            or step.opname.startswith("STORE_ATTR")
        )
        for step, after in pairwise(steps)
    )


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _sets_global(steps: Steps) -> bool:
    """A counter does not count, nor a client that is made on first use."""
    tested = _tested(steps, "LOAD_GLOBAL")
    return any(
        step.opname == "STORE_GLOBAL" and step.argval not in tested and before.argrepr != "+="
        for before, step in pairwise(steps)
    )


def _sets_part_of_global(steps: Steps) -> bool:
    """As in `config.mode = x` or `CONFIG["mode"] = x`. A computed key is taken for a cache's."""
    imported: set[str] = set()
    on_global = False
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if on_global and step.opname == "STORE_ATTR":
            return True
        if on_global and step.opname == "LOAD_CONST" and after.opname == "STORE_SUBSCR":
            return True
        if before.opname in ("IMPORT_NAME", "IMPORT_FROM") and step.opname.startswith("STORE_"):
            imported.add(_names(step)[0])
        is_local = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
        if step.opname == "LOAD_GLOBAL" or (is_local and _names(step)[-1] in imported):
            if before.opname == "LOAD_GLOBAL" and before.argval == "setattr":
                return True
            on_global = True
        elif step.opname != "LOAD_ATTR":
            on_global = False
    return False


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may stand for two."""
    return step.argval if isinstance(step.argval, tuple) and step.argval else (step.argval,)
