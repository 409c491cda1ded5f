"""Spells a case's name so that `--case` can be given it, whatever characters it holds."""

import re

from evalgate.schema.jsonvalue import sha256
from evalgate.schema.secrets import mask

_MAX_WHOLE = 200
_MAX_START = 60
_HASH_CHARACTERS = 8
# What would not reach the reader as it was written: a secret, a CI command, a control character.
_UNTYPEABLE = re.compile(r"\[masked:|##|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def typed_name(name: str) -> str:
    """The name itself or, if that could not be pasted, its start, `~` and a hash of the whole."""
    name = mask(name)
    if len(name) <= _MAX_WHOLE and not _UNTYPEABLE.search(name):
        return name
    digest = sha256(name.encode(errors="backslashreplace").decode())[:_HASH_CHARACTERS]
    return f"{_UNTYPEABLE.split(name, maxsplit=1)[0][:_MAX_START]}~{digest}"
