"""Builds a replayed case's mocks, and checks that they can be served."""

import sys

from evalgate.definitions.case import Case
from evalgate.definitions.suite import Suite
from evalgate.llm.observing.recognising import SDKS
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import shorten
from evalgate.targets.agents.agent import Agent
from evalgate.targets.base import DefinedTarget, Runtime, Target
from evalgate.targets.tools.checkpoint import Checkpoint, frozen_mocks
from evalgate.targets.tools.declared import forget_dropped_copies, was_dropped
from evalgate.targets.tools.mocks import Mocks, UnmatchedPolicy, is_blank


def is_replay(case: Case) -> bool:
    return case.tool_mocks is not None or case.checkpoint is not None


def ends_at_next_step(suite: Suite, case: Case) -> bool:
    """Whether a case is frozen and stops at its first action. Its own mode outranks the suite's."""
    checkpoint = case.checkpoint
    return bool(checkpoint and checkpoint.get("mode", suite.recorded_tool_mode) == "next_step")


def unmatched_policy(suite: Suite, case: Case) -> UnmatchedPolicy:
    """Give a case's policy. One that goes on where its suite would stop runs no real tool."""
    policy = suite.recorded_tool_unmatched_policy
    goes_further = case.checkpoint and suite.recorded_tool_mode == "next_step"
    if policy == "call" and goes_further and not ends_at_next_step(suite, case):
        return "fail"
    return policy


def mocks_for(suite: Suite, case: Case, target: Target) -> Mocks | None:
    """Build fresh mocks for one run, or return None when the case runs its real tools."""
    if case.checkpoint is not None:
        return Checkpoint(
            case.tool_mocks or (),
            unmatched_policy(suite, case),
            case.messages,
            resumes=isinstance(target, Agent),
            next_step=ends_at_next_step(suite, case),
        )
    if case.tool_mocks is None:
        return None
    return Mocks(case.tool_mocks, suite.recorded_tool_unmatched_policy)


def check_mocks(suite: Suite, case: Case, target: Target, runtime: Runtime) -> None:
    """Refuses mocks that would not be served, since the real tool would then run."""
    if not is_replay(case):
        return
    mocks, policy = case.tool_mocks or [], suite.recorded_tool_unmatched_policy
    forget_dropped_copies()
    only_blanks = case.tool_mocks is not None and all(is_blank(mock, policy) for mock in mocks)
    if case.checkpoint is not None or only_blanks:
        # A target whose tools are all out of reach raises here, mocks or none.
        target.intercepts(mocks[0]["toolName"] if mocks else "", runtime)
    elif mocks and suite.recorded_tool_mode != "continue" and not case.is_conversation:
        raise DefinitionError(
            'its tool mocks are not served under "next_step". '
            'Set recorded_tool_mode="continue" on the suite.',
            path="input.toolMocks",
        )
    needed = {m["toolName"] for m in _to_intercept(suite, case, target) if not is_blank(m, policy)}
    for index, mock in enumerate(mocks):
        if mock["toolName"] in needed and not target.intercepts(mock["toolName"], runtime):
            cause = (
                f"{target.name} has no tool of that name. Check its spelling."
                if isinstance(target, DefinedTarget)
                else "what mockable() returned for it is not used, so the real one would run. "
                "It leaves the originals as they are: build the agent from its result."
                if was_dropped(mock["toolName"])
                else "no @tool has that name, so the real one would run. Check its spelling, put "
                "@tool on the function, and import its module in the suite file. For a "
                "framework's tool, call mockable() there, and not inside the target."
            )
            raise DefinitionError(
                f"the mock for {shorten(mock['toolName'])!r} cannot be served: {cause}",
                path=f"input.toolMocks[{index}].toolName",
            )


def _to_intercept(suite: Suite, case: Case, target: Target) -> list[JsonObject]:
    mocks = case.tool_mocks or []
    if case.checkpoint is None:
        return mocks
    # Taking a tool away is one way to fix an agent, and it can call no other.
    if isinstance(target, DefinedTarget):
        return []
    # An app on an observed SDK is stopped before it reads which tool its model asks for.
    if ends_at_next_step(suite, case) and any(n in sys.modules for n in SDKS):
        return frozen_mocks(mocks, case.messages)
    return mocks
