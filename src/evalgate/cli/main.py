"""Runs the command line, and turns every way out of the process into an exit code."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from evalgate.schema.errors import ConfigError, EvalgateError, ExitCode

if TYPE_CHECKING:
    from evalgate.reports.files import ReportFiles

# How long the user's threads and exit handlers may delay the exit code.
_LINGER_SECONDS = 3

_exit_now = os._exit


def main() -> NoReturn:
    # Imports and runs make many objects and few cycles, which the default threshold keeps scanning.
    gc.set_threshold(80_000, 20, 20)
    gc.disable()  # Until our own modules are in, since they leave no garbage.
    from evalgate.cli.early import early_reports

    _on_hard_exit(sys.exit)
    arguments = sys.argv[1:]
    reports = early_reports(arguments)
    with suppress(ConfigError):  # `run` finds the same fault, and reports it.
        reports.mark_incomplete()
    code = _dispatch(arguments, reports)
    _on_hard_exit(lambda _: _exit_now(code))
    signal.signal(signal.SIGINT, lambda *_: _exit_now(code))
    deadline = threading.Timer(_LINGER_SECONDS, _exit_now, [code])
    deadline.daemon = True
    deadline.start()
    gc.freeze()
    sys.exit(code)


def _dispatch(arguments: list[str], reports: "ReportFiles") -> int:
    from evalgate.cli.quick import read_run
    from evalgate.runner.guards import guard_exec
    from evalgate.tracing.debugging import catch_breakpoints

    guard_exec(outside_runs=True)
    catch_breakpoints()
    try:
        if (values := read_run(arguments)) is None:
            from evalgate.cli.app import invoke

            return invoke(arguments, _resume_collecting)
        from evalgate.cli.gate import run_gate

        _resume_collecting()
        return run_gate(**values)
    except EvalgateError as error:
        return _fail(reports, str(error), error.exit_code)
    except (KeyboardInterrupt, EOFError):
        return ExitCode.INTERRUPTED
    except BaseException:
        import traceback

        message = f"evalgate itself failed; please report this.\n{traceback.format_exc()}"
        return _fail(reports, message, ExitCode.UNDECIDED)


def _resume_collecting() -> None:
    gc.freeze()  # Our modules stay to the end, so no collection needs to scan them.
    gc.enable()


def _fail(reports: "ReportFiles", message: str, code: ExitCode) -> int:
    from evalgate.cli.output import echo_error
    from evalgate.gate.verdict import Policy
    from evalgate.schema.results import Problem, Results

    echo_error(f"error: {message}")
    return reports.write(Results(problems=[Problem(message, None, code)]), Policy()).exit_code


def _on_hard_exit(instead: Callable[[int], object]) -> None:
    """Intercept `os._exit`, with which user code could exit 0 while cases are unchecked."""
    ours = os.getpid()

    def guarded(status: int) -> NoReturn:
        if os.getpid() == ours:
            instead(status)
        _exit_now(status)

    guarded.__wrapped__ = _exit_now  # type: ignore[attr-defined]
    os._exit = guarded
