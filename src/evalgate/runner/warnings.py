"""Warns of what a suite allows and its author probably did not mean."""

from collections.abc import Collection, Sequence

from evalgate.definitions.replay import ends_at_next_step
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.graders.judging.judge import judge
from evalgate.graders.metrics import Metric
from evalgate.graders.numbers import numeric
from evalgate.graders.output import PatternSearch, TextSearch, TextsSearch, equals, matches_expected
from evalgate.runner.misspellings import forbidden_tool
from evalgate.runner.plan import Plan
from evalgate.schema.text import plural, shorten
from evalgate.targets.base import Runtime, Target
from evalgate.targets.function import FunctionTarget

_TEXT_GRADERS = TextSearch | TextsSearch | PatternSearch | equals
NO_MODEL_CALL = "had no effect: no model call was seen."
UNMETERED = (
    "cannot take effect on the model calls that the target's service or program makes, which are "
    "not seen from here"
)


def suite_warnings(
    suite: Suite,
    entries: Sequence[SuiteCase],
    graders: Collection[Grader],
    target: Target,
    runtime: Runtime,
    unused: list[str],
) -> list[str]:
    """List a suite's warnings. `graders` are the distinct ones of `entries`."""
    warnings = []
    if unused:
        warnings.append(
            f"{target.name} has no parameter for {_listed(unused)}, so it never sees that"
        )
    banned = {name: g.label for g in graders if (name := forbidden_tool(g))}
    warnings += [
        f"{label} names no tool of {target.name}; check its spelling"
        for name, label in banned.items()
        if target.type == "agent" and name not in target.tool_names(runtime)
    ]
    if isinstance(target, FunctionTarget) and (names := _expected_in_vain(entries, graders)):
        warnings.append(
            f"no grader reads the expected value of {_listed(names)}; "
            "add matches_expected(), numeric(), a check or a judge"
        )
    if names := _captured_and_read(suite, entries):
        warnings.append(
            f"under next_step the captured {_listed(names)} stops at its first action; "
            "if that is a tool call, text graders see no output. "
            'recorded_tool_mode="continue", or that "mode" in its checkpoint, runs it to its end'
        )
    return warnings


def unmetered_flags(target: Target, flags: str) -> str:
    """Pick those of the metering flags that cannot cover the target's own model calls."""
    if not target.is_remote:
        return ""
    # A replay keeps no budget.
    if (target.otel or target.reports_usage) and "--replay" not in flags:
        return " and ".join(flag for flag in flags.split(" and ") if flag != "--max-cost")
    return flags


def unmetered_warnings(target: Target, flags: str, *, simulates: bool) -> list[str]:
    if flags := unmetered_flags(target, flags):
        whose = "graders' and the simulated user's" if simulates else "graders'"
        return [f"{flags} {UNMETERED}; only the {whose} calls are covered."]
    return []


def metering_warnings(plan: Plan) -> list[str]:
    """What --record, --replay and --max-cost did not cover, once the suite has run."""
    metering, name, warnings = plan.metering, plan.suite.title, []
    if metering and not metering.calls[name] and not plan.target.is_remote:
        warnings.append(f"{plan.metering_flags} {NO_MODEL_CALL}")
    if metering and (count := metering.unreplayable[name]):
        warnings.append(
            f"{plural(count, 'run')} cannot be replayed: a model call failed, was cut short or "
            "had a secret in its reply. Run with --record again, and mend a call that "
            "always fails: failed calls are not recorded."
        )
    return warnings


def _expected_in_vain(entries: Sequence[SuiteCase], graders: Collection[Grader]) -> list[str]:
    readers = matches_expected | numeric | check | judge | Metric
    if any(isinstance(grader, readers) for grader in graders):
        return []
    cases = (entry.case for entry in entries)
    return [c.name for c in cases if c.expected or any(turn.expected for turn in c.turns)]


def _captured_and_read(suite: Suite, entries: Sequence[SuiteCase]) -> list[str]:
    return [
        entry.case.name
        for entry in entries
        if ends_at_next_step(suite, entry.case)
        and any(isinstance(grader, _TEXT_GRADERS) for grader in entry.graders)
    ]


def _listed(names: list[str]) -> str:
    return shorten(", ".join(map(repr, names)))
