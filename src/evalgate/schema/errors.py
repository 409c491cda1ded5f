"""Exit codes, and the errors whose message is meant for the user."""

from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    MISCONFIGURED = 2
    UNDECIDED = 3
    INTERRUPTED = 130
    TERMINATED = 143


class EvalgateError(Exception):
    """An error that is shown as its message, with no traceback."""

    exit_code = ExitCode.MISCONFIGURED


class ConfigError(EvalgateError):
    """Something the user must change; retrying cannot help."""


class DefinitionError(ConfigError, ValueError):
    """A suite, case, grader or target is not valid. `path` locates the field in the wire form."""

    def __init__(self, message: str, *, path: str = "") -> None:
        super().__init__(message)
        self.path = path

    def within(self, subject: str, path: str = "") -> "DefinitionError":
        """The same error, as seen from the thing that contains the faulty part."""
        joint = "." if path and self.path and not self.path.startswith("[") else ""
        return DefinitionError(f"{subject}: {self}", path=f"{path}{joint}{self.path}")


class Aborted(ConfigError):
    """Found during a run, and true of every case: a refused key, say. It ends the invocation."""


class Unavailable(EvalgateError):
    """Raise this from a target when something it depends on is down: the case is undecided."""

    exit_code = ExitCode.UNDECIDED


class GraderError(EvalgateError):
    """A grader could not reach an answer. Neither a pass nor a miss."""

    exit_code = ExitCode.UNDECIDED


class Interrupted(BaseException):
    """SIGINT or SIGTERM arrived while no case was running."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to `word`, or the choices when none is near."""
    import difflib

    known = sorted(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(known) > 20 else ""
    return f"Choose from: {', '.join(known[:20])}{more}." if known else "There are none."


def refuse_unknown_keys(given: Iterable[object], allowed: Iterable[str]) -> None:
    known = set(allowed)
    for key in given:
        if key not in known:
            raise DefinitionError(
                f"unknown key {key!r}. {suggestion(str(key), known)}", path=str(key)
            )
