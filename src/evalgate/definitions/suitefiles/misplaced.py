"""Refuses the checks and settings that a slip of indentation has made a case's variables."""

import re

from evalgate.definitions.casefiles.yamlfile import Node
from evalgate.definitions.suitefiles.document import children, fault_at
from evalgate.definitions.suitefiles.keys import SUITE_KEYS
from evalgate.graders.base import snake_case
from evalgate.graders.builders import builders

# Keys of a suite that are as likely to be a case's.
_SHARED_KEYS = {"name", "target", "cases", "graders", "timeout", "virtual", "concurrency"}
# Of graders' names, those of two words and these are seldom a variable's.
_GRADER_WORDS = ("contains", "equals", "judge", "regex")
_VARIABLE_WORDS = ("max_tokens", "json_schema", "tool_calls")
_SWALLOWED = re.compile(r"(?m)^[ \t]*expect: *(\[|\{|\n[ \t]*- )")


def refuse_misplaced(case: Node) -> None:
    own = children(case)
    has_empty_expect = "expect" in own and own["expect"].value is None
    for key, child in own.items():
        is_telling = key in _GRADER_WORDS or ("_" in key and key not in _VARIABLE_WORDS)
        if snake_case(key) in SUITE_KEYS and key not in _SHARED_KEYS:
            cause = "is a key of the suite, and is indented into a case. Move it to the margin."
        elif key in builders() and (is_telling or has_empty_expect):
            cause = f"is a grader, and would never run here. Write expect: [{{{key}: ...}}]."
        elif isinstance(child.value, str) and _SWALLOWED.search(child.value):
            cause = "has `expect` inside its text, where it would never run. Indent that less."
        else:
            continue
        raise fault_at(child, f"{key!r} {cause} If it is a variable, put it under `variables`.")
