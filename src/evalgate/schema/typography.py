"""Reduces typography to plain characters, and names the character in which look-alikes differ."""

import unicodedata
from functools import cache
from itertools import islice, zip_longest

from evalgate.schema.lazy_regex import lazy_regex

# Not all of NFKC, which would turn 10² into 102 and 1½ into 11/2.
_TYPOGRAPHIC = lazy_regex(
    r"[\x85\xa0\xab\xad\xb4\xb5\xbb\u0132\u0133\u02bc\u034f\u058a\u05be\u061c\u1680\u180b-\u180f"
    r"\u2000-\u206f\u2103\u2109\u2160-\u217f\u2212\u2215\u2e3a\u2e3b\u3000\ufb00-\ufe0f"
    r"\ufe50-\uffee\U0001d400-\U0001d7ff\U000e0100-\U000e01ef]"
)
_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u02bc\xb4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\xab\xbb", '"'),
    **dict.fromkeys("\x85\u2028\u2029", "\n"),
    **dict.fromkeys("\u2044\u2215", "/"),
    "\u2212": "-",
    "\u034f": "",
}
_CONTROL = lazy_regex(r"[\x00-\x08\x0b-\x1f\x7f]")
# Cyrillic, Greek and other characters, by the ASCII one that they pass for.
_TWINS = {
    twin: plain
    for plain, twins in {
        "A": "\u0410\u0391", "B": "\u0412\u0392", "C": "\u0421\u03f9", "E": "\u0415\u0395",
        "H": "\u041d\u0397", "I": "\u0406\u0399\u04c0", "J": "\u0408", "K": "\u041a\u039a",
        "M": "\u041c\u039c", "N": "\u039d", "O": "\u041e\u039f", "P": "\u0420\u03a1",
        "S": "\u0405", "T": "\u0422\u03a4", "X": "\u0425\u03a7", "Y": "\u0423\u04ae\u03a5",
        "Z": "\u0396", "a": "\u0430\u03b1\u0251", "c": "\u0441\u03f2", "d": "\u0501",
        "e": "\u0435", "g": "\u0261", "h": "\u04bb", "i": "\u0456\u03b9\u0131", "j": "\u0458",
        "k": "\u043a\u03ba", "l": "\u04cf", "o": "\u043e\u03bf\u0585", "p": "\u0440\u03c1",
        "q": "\u051b", "s": "\u0455", "u": "\u03c5\u057d", "v": "\u03bd", "w": "\u051d",
        "x": "\u0445\u03c7\xd7", "y": "\u0443\u04af", "'": "\u02b9\u02bb\u05f3",
        "-": "\u2043\u2500\u30fc", ":": "\u2236\ua789", "*": "\u2217", "~": "\u223c",
        "|": "\u2223\u2502", " ": "\u2800", "\xb0": "\xba\u02da", "": "\u115f\u1160\u3164",
    }.items()
    for twin in twins
}  # fmt: skip


def plain(text: str) -> str:
    """Replace typographic quotes, spaces, dashes and letter forms, and drop invisible marks."""
    if not text.isascii():
        text = _TYPOGRAPHIC.sub(lambda found: _plain_character(found[0]), text)
    return text.replace("\r\n", "\n")


@cache
def _plain_character(character: str) -> str:
    if character in _PLAIN:
        return _PLAIN[character]
    category = unicodedata.category(character)
    if category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    return {"Zs": " ", "Pd": "-"}.get(category) or unicodedata.normalize("NFKC", character)


def look_alike(wanted: str, got: str, *, case_sensitive: bool = True, whole: bool = True) -> str:
    """Name the first character that tells `got` from `wanted`, if the two look alike.

    Returns a clause to end a message with, or "". Unless `whole`, a part of `got` will do.
    """
    if wanted.isascii() and got.isascii() and not _CONTROL.search(wanted + got):
        return ""
    fold = str if case_sensitive else str.casefold
    shapes = {ord(character): fold(_shape(character)) for character in {*wanted, *got}}
    wanted_shape, got_shape = wanted.translate(shapes), got.translate(shapes)
    start = got_shape.find(wanted_shape)
    if start < 0 or (whole and wanted_shape != got_shape):
        return ""
    if not whole:
        owners = (index for index, character in enumerate(got) for _ in shapes[ord(character)])
        got = got[next(islice(owners, start, None), 0) :]
    for ours, theirs in zip_longest(wanted, got, fillvalue=""):
        if fold(ours) == fold(theirs):
            continue
        ours_shows, theirs_shows = (bool(c and shapes[ord(c)]) for c in (ours, theirs))
        if ours_shows and theirs_shows:
            return f"; it has {_name(theirs)} in place of {_name(ours)}"
        if ours and not ours_shows:
            return f"; it lacks the expected {_name(ours)}"
        return f"; it has an extra {_name(theirs)}"
    return ""


def _shape(character: str) -> str:
    """Reduce a character to what it looks like at a glance."""
    if character in _TWINS:
        return _TWINS[character]
    return "".join(
        _TWINS.get(part, part)
        for part in unicodedata.normalize("NFKD", plain(character))
        if part in "\t\n" or unicodedata.category(part) not in ("Cc", "Cf", "Mn")
    )


def _name(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
