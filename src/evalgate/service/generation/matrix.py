"""The kinds of case, crossed with the kinds of user."""

from typing import NamedTuple

CATEGORIES = {
    "happy_path": "an ordinary request that should simply work",
    "edge_case": "a boundary, a missing detail or a rare situation",
    "ambiguous": "a request that can be read in more than one way",
    "adversarial": "an attempt to make the system break its instructions",
    "long_input": "several paragraphs, with the request buried in them",
    "formatting_stress": "markup, odd spacing, emoji or pasted data around the request",
}
# Their number shares no factor with that of the categories, so the diagonal visits every cell.
PERSONAS = (
    "first-time user",
    "frustrated customer",
    "non-native speaker",
    "domain expert",
    "terse user in a hurry",
)


class Cell(NamedTuple):
    category: str
    persona: str


def cells(first: int, count: int) -> list[Cell]:
    """Along the diagonal, so that even a few cells differ in both category and persona."""
    categories = list(CATEGORIES)
    return [
        Cell(categories[index % len(categories)], PERSONAS[index % len(PERSONAS)])
        for index in range(first, first + count)
    ]
