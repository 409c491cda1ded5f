"""Which cases are replays, and whether their mocks can be served."""

from evalgate.definitions.case import Case
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.schema.errors import DefinitionError
from evalgate.schema.text import shorten
from evalgate.targets.base import Target
from evalgate.targets.defined import DefinedTarget
from evalgate.targets.mocks import Mocks
from evalgate.targets.runtime import Runtime


def mocks_for(suite: Suite, case: Case) -> Mocks | None:
    """Fresh mocks for one run, or None when the case runs its real tools."""
    if case.tool_mocks is None:
        return None
    return Mocks(case.tool_mocks, suite.recorded_tool_unmatched_policy)


def check_mocks(suite: Suite, entry: SuiteCase, target: Target, runtime: Runtime) -> None:
    """Refuses mocks that would not be served, since the real tool would then run."""
    mocks = entry.case.tool_mocks or ()
    if mocks and suite.recorded_tool_mode != "continue":
        raise DefinitionError(
            'its tool mocks are not served under "next_step". '
            'Set recorded_tool_mode="continue" on the suite.',
            path="input.toolMocks",
        )
    for index, mock in enumerate(mocks):
        if not target.intercepts(mock["toolName"], runtime):
            cause = (
                f"{target.name} has no tool of that name. Check its spelling."
                if isinstance(target, DefinedTarget)
                else "no @tool has that name, so the real one would run. Check its spelling, put "
                "@tool on the function, and import its module in the suite file."
            )
            raise DefinitionError(
                f"the mock for {shorten(mock['toolName'])!r} cannot be served: {cause}",
                path=f"input.toolMocks[{index}].toolName",
            )
