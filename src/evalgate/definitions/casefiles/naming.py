"""Names for rows that have none. They depend on the row alone, so reordering renames nothing."""

import re

from evalgate.definitions.case import Case, case_input
from evalgate.schema.jsonvalue import Json, content_hash
from evalgate.schema.secrets import MARKER, mask

_TELLING_VARIABLES = ("question", "message", "input", "prompt", "query", "text")
_PREFIX_LENGTH = 32
_MASKED = re.compile(re.escape(MARKER) + r"[^\]]*\]?")
# Words and small numbers only: keys, addresses and account numbers stay out of names.
_WORD = re.compile(r"\W*([^\W\d_]+(?:['’][^\W\d_]+)?|\d{1,4})\W*")


def content_name(case: Case, own_graders: Json) -> str:
    expected = case.expected and case.expected.to_wire()
    digest = content_hash([case_input(case), expected, case.tags, own_graders or None])
    return f"{_prefix(case) or 'case'}-{digest[:8]}"


def _prefix(case: Case) -> str:
    variables = case.variables
    keys = sorted(variables, key=lambda key: (key.casefold() not in _TELLING_VARIABLES, key))
    said = [message.get("content") for message in case.messages if message["role"] == "user"]
    for text in (*reversed(said), *(variables[key] for key in keys)):
        if isinstance(text, str):
            start = _MASKED.sub(" ", mask(text))[: 8 * _PREFIX_LENGTH]
            words = [word[1] for word in map(_WORD.fullmatch, start.split()[:8]) if word]
            slug = re.sub("['’]", "", "-".join(words)).lower()
            if any(map(str.isalpha, slug)):
                cut = slug[: _PREFIX_LENGTH + 1].rpartition("-")[0] or slug[:_PREFIX_LENGTH]
                return slug if len(slug) <= _PREFIX_LENGTH else cut
    return ""
