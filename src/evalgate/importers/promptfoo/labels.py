"""Names prompts, providers, cases and suites, and matches the names by which tests pick them."""

from collections.abc import Iterable

from evalgate.schema.secrets import mask
from evalgate.schema.text import one_line, shorten


def unique_label(wanted: str, taken: set[str], limit: int = 80) -> str:
    """Make a label of one line that is not yet in `taken`, and add it there."""
    label = base = shorten(" ".join(one_line(mask(wanted)).split()), limit) or "unnamed"
    # Counting from the last number keeps many labels of one name cheap.
    number = 1 if f"{base} (50)" not in taken else len(taken)
    while label in taken:
        number += 1
        label = f"{base} ({number})"
    taken.add(label)
    return label


def is_picked(names: Iterable[str], picks: list[str] | None) -> bool:
    """Whether a list picks one of these names: whole, by `start*`, or by what precedes a colon."""
    return picks is None or any(
        name == pick or name.startswith(pick[:-1] if pick.endswith("*") else f"{pick}:")
        for name in names
        for pick in picks
    )
