"""Visible stand-ins for the characters that XML, UTF-8 or a terminal cannot take."""

import re

from evalgate.schema.secrets import mask

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Masked text with no colour codes, and no control characters but newline and tab."""
    text = mask(text)
    if not _UNPRINTABLE.search(text):
        return text
    # Masked again, because a colour code may have split a secret.
    text = mask(_COLOUR.sub("", text)).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")
