"""Parses YAML as promptfoo does, by the core schema of YAML 1.2."""

import re
from typing import Any

from evalgate.definitions.casefiles.faults import Fault, finite_float, not_finite
from evalgate.definitions.casefiles.yamlfile import Builder, Node, yaml_faults
from evalgate.definitions.promptfoo.javascript import NOT_JSON, parsed
from evalgate.schema.jsonvalue import Json

_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "Null": None, "NULL": None}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}|0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


class _CoreBuilder(Builder):
    """Also reads `True`, `007`, `.5` and `0x1F`, which are text in a case file."""

    def scalar(self, event: Any, line: int) -> Json:
        text = event.value
        if not (event.style or event.tag):
            if text in _WORDS:
                return _WORDS[text]
            if _INTEGER.fullmatch(text):
                return int(text, 0 if text[:2] in ("0o", "0x") else 10)
            if _FLOAT.fullmatch(text):
                try:
                    return finite_float(text)
                except ValueError:
                    raise Fault(line, not_finite(text)) from None
        return super().scalar(event, line)


def yaml_value(text: str) -> Json:
    """Parse one document, or raise Fault."""
    # PyYAML refuses some JSON: tabs, and pairs of surrogates.
    if (value := parsed(text)) is not NOT_JSON:
        return value
    return _document(text)[0].value


def anchored_keys(text: str) -> set[str]:
    """List the top-level keys that hold an anchor."""
    if parsed(text) is not NOT_JSON:
        return set()
    root, anchors = _document(text)

    def holds_anchor(node: Node) -> bool:
        return id(node.origin) in anchors or any(map(holds_anchor, node.items))

    return {key for key, node in zip(root.value, root.items, strict=True) if holds_anchor(node)}


def _document(text: str) -> tuple[Node, set[int]]:
    with yaml_faults(text):
        builder = _CoreBuilder(text)
        first, *others = builder.documents() or [Node(None, 1, 0)]
    if others:
        raise Fault(others[0].line, "promptfoo reads one document from a file. Remove the ---.")
    return first, {id(node.origin) for node in builder.anchors.values()}
