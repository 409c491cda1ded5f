"""Arranges a run's steps and tool calls as a tree, and finds where two runs first differ."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject

# Deeper entries are listed at this depth, where a phone still has room for their names.
_DEEPEST = 12
# This many plain spans in a row are folded away.
_FOLDED = 4


class Node(NamedTuple):
    span: JsonObject
    # As a judge cites it: `message-N` or `tool_call-N`.
    anchor: str
    children: list["Node"]

    @property
    def size(self) -> int:
        return 1 + sum(child.size for child in self.children)

    @property
    def is_plain(self) -> bool:
        """Whether it is only spans that show nothing, as those of a web framework or a queue."""
        shown = (self.span.get(key) for key in ("input", "output", "error"))
        is_bare = self.span.get("type") == "span" and all(each is None for each in shown)
        return is_bare and all(child.is_plain for child in self.children)


def folds(siblings: list[Node], parent: Node | None = None) -> list[tuple[int, list[Node]]]:
    """Group siblings, each group with how many plain spans it folds away, or 0.

    Spans are folded only to make room for an entry that shows something.
    """
    groups = [(plain, [*nodes]) for plain, nodes in groupby(siblings, lambda node: node.is_plain)]
    sizes = (sum(node.size for node in nodes) * plain for plain, nodes in groups)
    is_mixed = len(groups) > 1 or (parent is not None and not parent.is_plain)
    return [
        (size if size >= _FOLDED and is_mixed else 0, nodes)
        for size, (_, nodes) in zip(sizes, groups, strict=True)
    ]


def span_tree(
    steps: Sequence[JsonObject], tool_calls: Sequence[JsonObject], skip: int = 0
) -> list[Node]:
    """Nest each entry in the step that it ran in, leaving out the first `skip` to start.

    One whose step is not there, or whose steps form a circle, stands at the top.
    """
    nodes = _in_order(steps, tool_calls)[skip:]
    places = {node.span.get("id"): at for at, node in enumerate(nodes) if "type" in node.span}
    places.pop(None, None)
    inside: dict[int | None, list[int]] = defaultdict(list)
    for at, node in enumerate(nodes):
        inside[places.get(node.span.get("parent") or node.span.get("step"))].append(at)
    top: list[Node] = []
    placed = set()
    waiting = [(at, top, 0) for at in reversed([*inside[None], *range(len(nodes))])]
    while waiting:
        at, siblings, depth = waiting.pop()
        if at not in placed:
            placed.add(at)
            siblings.append(nodes[at])
            below = nodes[at].children if depth < _DEEPEST else siblings
            waiting += [(child, below, depth + 1) for child in reversed(inside[at])]
    return top


def _in_order(steps: Sequence[JsonObject], tool_calls: Sequence[JsonObject]) -> list[Node]:
    nodes = [
        Node(span, f"{kind}-{index}", [])
        for kind, spans in (("message", steps), ("tool_call", tool_calls))
        for index, span in enumerate(sorted(spans, key=lambda span: span["position"]))
    ]
    return sorted(nodes, key=lambda node: node.span["position"])


def entries_alike(before: JsonObject, after: JsonObject) -> int | None:
    """Count the entries that two runs share before they differ. None if they never do."""
    sides = (
        [
            [node.span.get(key) for key in ("name", "args", "output", "error")]
            for node in _in_order(run["steps"], run["toolCalls"])
        ]
        for run in (before, after)
    )
    return next((at for at, (old, new) in enumerate(zip_longest(*sides)) if old != new), None)
