"""What is allowed in a suite, and yet is probably not what its author meant."""

from collections.abc import Sequence

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.output import contains, not_contains, regex
from evalgate.graders.trace import not_called_tool
from evalgate.schema.text import shorten
from evalgate.targets.base import Target
from evalgate.targets.runtime import Runtime


def doubts(
    suite: Suite,
    entries: Sequence[SuiteCase],
    target: Target,
    runtime: Runtime,
    unused: list[str],
    repeats: int | None,
) -> list[str]:
    warnings = []
    if unused:
        warnings.append(
            f"{target.name} has no parameter for {_listed(unused)}, so it never sees that"
        )
    if repeats and suite.min_passes and repeats > suite.repeats:
        warnings.append(
            f"min_passes stays {suite.min_passes}, so {repeats} repeats make a case easier to pass"
        )
    if target.type == "agent":
        graders = (grader for entry in entries for grader in entry.graders)
        banned = {g.name: g.label for g in graders if isinstance(g, not_called_tool)}
        warnings += [
            f"{label} names no tool of {target.name}; check its spelling"
            for name, label in banned.items()
            if not target.intercepts(name, runtime)
        ]
    if suite.recorded_tool_mode == "next_step" and (names := _captured_and_read(entries)):
        warnings.append(
            f"under next_step the captured {_listed(names)} stops at its first action; "
            "if that is a tool call, text graders see no output. "
            'recorded_tool_mode="continue" runs it to its end'
        )
    return warnings


def _captured_and_read(entries: Sequence[SuiteCase]) -> list[str]:
    return [
        entry.case.name
        for entry in entries
        if entry.case.checkpoint is not None
        and any(isinstance(grader, contains | not_contains | regex) for grader in entry.graders)
    ]


def _listed(names: list[str]) -> str:
    return shorten(", ".join(map(repr, names)))
