"""Builds the command that a failure offers for running its case again."""

import shlex
from pathlib import Path

from evalgate.gate.verdict import Policy
from evalgate.pipeline.settings import Settings

# The flags that change what a case does or how it is graded, and so belong in a rerun line.
_RERUN_FLAGS = (
    "strict",
    "virtual",
    "apps",
    "url",
    "deployed",
    "timeout",
    "repeats",
    "model",
    "judge_model",
    "require_verdicts",
    "record",
    "replay",
    "max_cost",
)


def rerun_command(settings: Settings, cwd: Path | None) -> str:
    words = ["evalgate", "run", *(["--cwd", str(cwd)] if cwd else [])]
    for name in (name for name in _RERUN_FLAGS if name in settings.flagged):
        value = getattr(settings, name)
        if name in ("record", "replay") and Path(value).is_relative_to(Path.cwd()):
            value = Path(value).relative_to(Path.cwd())
        flag = "app" if name == "apps" else name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for item in value if isinstance(value, tuple) else [value]:
                words += [f"--{flag}", f"{item:g}" if isinstance(item, float) else str(item)]
    return shlex.join(words)


def grading_flags(policy: Policy) -> list[str]:
    """List the flags that a stored or reported suite run is known to have been given."""
    flags = {"--strict": policy.strict, "--require-verdicts": policy.require_verdicts}
    return [flag for flag, given in flags.items() if given]
