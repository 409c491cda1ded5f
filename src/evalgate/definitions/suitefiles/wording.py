"""Rewords a definition's error for a reader who writes YAML, and not Python."""

import re

from evalgate.definitions.casefiles.yamlfile import Node

_PYTHON = (
    (r'as in contains\("refund"\), or in a file as in', "as in"),
    (r'(such as \[?)contains\("refund"\)', r"\1{contains: refund}"),
    (r"must be a dict by name", "must be a map by name"),
    (r"True or False", "true or false"),
    (r"\.?\b(at_least|at_most)\((?:x|\.\.\.)\)(?!\])", r"`\1`"),
    (r"thresholds=\[(.*)\.at_least\(\.\.\.\)\]", r"`thresholds`, such as \1 with `at_least`"),
    (r"\b(expect|graders)=\[\.\.\.\]", r"`\1`"),
    (r"\bthresholds=\[\.\.\.\]", "`thresholds`"),
    (r'\bname="\.\.\."', "`name`"),
    (r"list it in variables=", "put it under `variables`"),
    (r'load_cases\((\w+)="\.\.\."\)', r"`cases: {path: ..., \1: ...}`"),
)
_FLAG = re.compile(r"(?i)true|false|yes|no|on|off")
_NUMBER = re.compile(r"[+-]?(\d*[.,]\d+|\d+\.?|[\d_,]+) ?(%|ms|s|k)?")


def reworded(message: str, node: Node) -> str:
    for pattern, replacement in _PYTHON:
        message = re.sub(pattern, replacement, message)
    quoted = (each.value for each in (node, *node.items) if isinstance(each.value, str))
    for text in (text for text in quoted if message.endswith(f"got {text!r}")):
        if _FLAG.fullmatch(text) and "true" in message:
            return f"{message}. Write true or false, in small letters and without quotes."
        if _NUMBER.fullmatch(text):
            return f"{message}. Write a number as in 0.8 or 2000, with no quotes or unit."
    return message
