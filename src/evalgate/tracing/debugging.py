"""Leads `breakpoint()` and the user's exceptions to the debugger, if `--pdb` has started one."""

import os
import sys
from types import FrameType, ModuleType
from typing import Protocol

from evalgate.schema.errors import EvalgateError
from evalgate.tracing.imports import when_imported


class Debugger(Protocol):
    @property
    def has_quit(self) -> bool: ...

    def set_trace(self, frame: FrameType) -> None: ...
    def post_mortem(self, error: BaseException) -> None: ...


class StrayBreakpoint(EvalgateError):
    """Code asked for a debugger, whose prompt nobody would see."""


active: Debugger | None = None


def post_mortem(error: BaseException) -> None:
    """Under `--pdb`, open the debugger where the user's code raised."""
    if active is not None:
        active.post_mortem(error)


def catch_breakpoints() -> None:
    """Take over `breakpoint()` and `pdb.set_trace()`, unless an editor's debugger already has."""
    if sys.breakpointhook is sys.__breakpointhook__:
        sys.breakpointhook = _breakpoint
        when_imported("pdb", _replace_set_trace)


def _replace_set_trace(pdb: ModuleType) -> None:
    vars(pdb)["set_trace"] = _set_trace


def _breakpoint(*_: object, **__: object) -> None:
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        _stop_at(sys._getframe(1), "breakpoint()")


def _set_trace(**_: object) -> None:
    _stop_at(sys._getframe(1), "pdb.set_trace()")


def _stop_at(frame: FrameType, call: str) -> None:
    # Not skipped: wherever else it has no terminal, this code hangs or raises too.
    if active is None:
        raise StrayBreakpoint(
            f"it called {call} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}. "
            "Remove that, or stop there with `evalgate run --pdb`"
        )
    active.set_trace(frame)
