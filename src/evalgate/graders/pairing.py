"""Pairs expected tool calls with real ones, as many as can be (a maximum bipartite matching)."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence

from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import ToolCall


def pair(
    wanted: Sequence[Mapping[str, Json]], calls: Sequence[ToolCall]
) -> tuple[list[int], list[int]]:
    """The indexes of the expected calls, and of the real ones, left without a partner."""
    # Identical expectations form one group, so that 10,000 of them share one list of candidates.
    groups: dict[frozenset[Hashable], list[int]] = defaultdict(list)
    for index, call in enumerate(wanted):
        groups[_traits(call["name"], call.get("args"))].append(index)
    having: dict[Hashable, set[int]] = defaultdict(set)
    for index, made in enumerate(calls):
        for trait in _traits(made.name, {} if made.args is None else made.args):
            having[trait].add(index)
    candidates = [
        sorted(set.intersection(*sorted((having[trait] for trait in traits), key=len)))
        for traits in groups
    ]
    matching = _Matching(candidates)
    members = list(groups.values())
    # The choosiest go first: few pairs then need moving, and a miss names the vaguer expectation.
    choosiest_first = sorted(range(len(members)), key=lambda group: len(candidates[group]))
    unmet = [i for group in choosiest_first for i in members[group] if not matching.grow(group)]
    return sorted(unmet), [index for index in range(len(calls)) if index not in matching.owner]


def _traits(name: str, args: Json) -> frozenset[Hashable]:
    """A call fits an expectation when it has all of the expectation's traits."""
    if not isinstance(args, dict):
        return frozenset([name])
    return frozenset([name, ("args are an object",), *((k, _frozen(v)) for k, v in args.items())])


def _frozen(value: Json) -> Hashable:
    """Equal exactly when the values are equal as JSON."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value


class _Matching:
    def __init__(self, candidates: list[list[int]]) -> None:
        self.owner: dict[int, int] = {}
        self._candidates = candidates
        # A taken call is never free again, so each group looks through its candidates once.
        self._untried = [iter(calls) for calls in candidates]
        self._stuck: set[int] = set()

    def grow(self, start: int) -> bool:
        """Gives a group one more call, moving other groups to other calls if that frees one."""
        if start in self._stuck:
            return False
        # For each group reached: the call it would give up, and to whom.
        handover: dict[int, tuple[int, int] | None] = {start: None}
        queue = deque([start])
        while queue:
            group = queue.popleft()
            free = next((call for call in self._untried[group] if call not in self.owner), None)
            if free is not None:
                self.owner[free] = group
                while (step := handover[group]) is not None:
                    call, group = step
                    self.owner[call] = group
                return True
            for call in self._candidates[group]:
                holder = self.owner[call]
                if holder not in handover and holder not in self._stuck:
                    handover[holder] = (call, group)
                    queue.append(holder)
        self._stuck.update(handover)
        return False
