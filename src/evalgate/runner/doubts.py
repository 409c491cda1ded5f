"""What is allowed in a suite, and yet is probably not what its author meant."""

from collections.abc import Collection, Sequence

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.graders.judging.judge import judge
from evalgate.graders.output import contains, matches_expected, not_contains, numeric, regex
from evalgate.graders.trace import not_called_tool
from evalgate.schema.text import shorten
from evalgate.targets.base import Target
from evalgate.targets.function import FunctionTarget
from evalgate.targets.runtime import Runtime
from evalgate.targets.tools import is_near_a_tool_name, is_tool_name


def doubts(
    suite: Suite,
    entries: Sequence[SuiteCase],
    graders: Collection[Grader],
    target: Target,
    runtime: Runtime,
    unused: list[str],
    repeats: int | None,
) -> list[str]:
    """`graders` are the distinct ones of `entries`."""
    warnings = []
    if unused:
        warnings.append(
            f"{target.name} has no parameter for {_listed(unused)}, so it never sees that"
        )
    if repeats and suite.min_passes and repeats > suite.repeats:
        warnings.append(
            f"min_passes stays {suite.min_passes}, so {repeats} repeats make a case easier to pass"
        )
    banned = {g.name: g.label for g in graders if isinstance(g, not_called_tool)}
    warnings += [
        f"{label} names no tool of {target.name}; check its spelling"
        for name, label in banned.items()
        if _is_no_tool(name, target, runtime)
    ]
    if isinstance(target, FunctionTarget) and (names := _expected_in_vain(entries, graders)):
        warnings.append(
            f"no grader reads the expected value of {_listed(names)}; "
            "add matches_expected(), numeric(), a check or a judge"
        )
    if suite.recorded_tool_mode == "next_step" and (names := _captured_and_read(entries)):
        warnings.append(
            f"under next_step the captured {_listed(names)} stops at its first action; "
            "if that is a tool call, text graders see no output. "
            'recorded_tool_mode="continue" runs it to its end'
        )
    return warnings


def _is_no_tool(name: str, target: Target, runtime: Runtime) -> bool:
    if target.type == "agent":
        return not target.intercepts(name, runtime)
    # Other targets may call tools that were never declared here, so only a near miss is doubted.
    return not is_tool_name(name) and is_near_a_tool_name(name)


def _expected_in_vain(entries: Sequence[SuiteCase], graders: Collection[Grader]) -> list[str]:
    if any(isinstance(grader, matches_expected | numeric | check | judge) for grader in graders):
        return []
    return [entry.case.name for entry in entries if entry.case.expected is not None]


def _captured_and_read(entries: Sequence[SuiteCase]) -> list[str]:
    return [
        entry.case.name
        for entry in entries
        if entry.case.checkpoint is not None
        and any(isinstance(grader, contains | not_contains | regex) for grader in entry.graders)
    ]


def _listed(names: list[str]) -> str:
    return shorten(", ".join(map(repr, names)))
