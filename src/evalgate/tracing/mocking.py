"""Says which tools a replay keeps from running, where that is not all of them."""

from typing import TypeAlias

# The names of the tools that must not run. None stands for every tool.
HeldBack: TypeAlias = frozenset[str] | None


class SelectiveMocks:
    """Mocks that may leave some tools to run for real."""

    held_back: HeldBack = None

    def doubt_result(self, tool_name: str, result: object) -> str | None:
        """Say why a result that the model was sent, and no mock gave, leaves the run in doubt."""
        return None


def held_back_by(mocks: object) -> HeldBack:
    return mocks.held_back if isinstance(mocks, SelectiveMocks) else None


def is_held_back(tool_name: str, held_back: HeldBack | list[str]) -> bool:
    return held_back is None or tool_name in held_back


def joined(one: HeldBack, other: HeldBack) -> HeldBack:
    return None if one is None or other is None else one | other
