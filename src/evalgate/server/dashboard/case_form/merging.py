"""Merges a form with what someone else saved after it was opened."""

from collections import defaultdict

from evalgate.schema.jsonvalue import canonical, sha256
from evalgate.server.dashboard.case_form.values import Fields

_LABELS = {
    "expected_text": "Expected answer",
    "expected_anyOf": "Other right answers",
    "expected_facts": "Facts",
    "expected_json": "Expected JSON",
    "knownFailure": "Known failure",
    "rest": "The other input",
    "said": "Messages",
    "grader": "Graders",
    "turn": "Turns",
    "mock": "Tool results",
    "shared": "The suite's graders",
}
_SHOWN_PARTS = ("value", "text", "message", "expected", "kind", "tool", "output")


def fingerprints(fields: Fields) -> str:
    """Hash each section, so that a form can say what it was opened with."""
    return " ".join(_digest(name, part) for name, part in _sections(fields).items())


def merged(typed: Fields, seen: str, saved: Fields) -> tuple[Fields, dict[str, str]]:
    """Keep each section that was typed in, and take the others as saved.

    Also returns, by label, the saved text of the sections that both have changed.
    """
    opened, mine, theirs = set(seen.split()), _sections(typed), _sections(saved)
    names = {digest.rpartition(":")[0] for digest in opened}

    def is_changed(name: str, part: Fields) -> bool:
        return _digest(name, part) not in opened if name in names else any(part.values())

    fields: Fields = {}
    clashes = {}
    for name in theirs | mine:
        own, other = mine.get(name, {}), theirs.get(name, {})
        fields |= own if is_changed(name, own) else other
        is_different = _digest(name, own) != _digest(name, other)
        if is_different and is_changed(name, own) and is_changed(name, other):
            label = (own | other).get(f"{name}.name") or _LABELS.get(name, name.capitalize())
            shown = (v for k, v in other.items() if k == name or k.endswith(_SHOWN_PARTS))
            clashes[label] = "\n".join(filter(None, shown))
    return fields, clashes


def _sections(fields: Fields) -> dict[str, Fields]:
    """Group fields: each variable is a section, and each list of rows is one."""
    sections: dict[str, Fields] = defaultdict(dict)
    for key, text in fields.items():
        name = key.rpartition(".")[0] if key.startswith("var.") else key.partition(".")[0]
        sections[name][key] = text
    return sections


def _digest(name: str, part: Fields) -> str:
    filled = {key: text for key, text in part.items() if text and text != "gate"}
    return f"{name}:{sha256(canonical(filled))[:12]}"
