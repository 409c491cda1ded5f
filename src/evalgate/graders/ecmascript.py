"""Translates JavaScript's regular expressions to those of the `regex` library."""

import re
from functools import lru_cache

from evalgate.schema.errors import DefinitionError
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import quote

_ASTRAL = lazy_regex("[\U00010000-\U0010ffff]")
_SETS = {
    "d": "0-9",
    "w": "A-Za-z0-9_",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b"}
_ASSERTIONS = {"^": r"\A", "$": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?!(?a:\b))"}
_ESCAPE = r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|c[A-Za-z]|[0-3][0-7]{0,2}|[4-7][0-7]?|.)"
_PROPERTY = r"\\[pP]\{[\w=]+\}|\\u\{[0-9A-Fa-f]{1,5}\}"
_GROUP = r"\((?:\?(?:[:=!]|<[=!]|<\w+>)?)?"
_REPEAT = r"(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??"
_CLASS = r"\[(?:\\.|[^\]\\])*+\]"


def code_units(text: str) -> str:
    """Split each character above U+FFFF into its two surrogates, as JavaScript counts them."""

    def pair(found: re.Match[str]) -> str:
        high, low = divmod(ord(found[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return _ASTRAL.sub(pair, text)


@lru_cache(maxsize=1024)
def translate(pattern: str, *, unicode: bool = False) -> str:
    """Rewrite a pattern that has no flags, or only `u`. Without `u`, search in `code_units`."""
    escape = f"{_PROPERTY}|{_ESCAPE}" if unicode else _ESCAPE
    tokens = re.findall(
        rf"(?s){_CLASS}|{_GROUP}|{_REPEAT}|\\k<\w+>|\\[1-9][0-9]{{0,8}}|{escape}|.",
        pattern if unicode else code_units(pattern),
    )
    groups = [token for token in tokens if re.fullmatch(r"\((?:\?<\w+>)?", token)]
    parts, can_repeat = [], False
    for token in tokens:
        if token in ("(?", "[", "\\") or (re.fullmatch(_REPEAT, token) and not can_repeat):
            raise DefinitionError(
                f"invalid pattern {quote(pattern)}: JavaScript does not take this {quote(token)}",
                path="pattern",
            )
        is_syntax = token[0] in "(|" or re.fullmatch(_REPEAT, token) is not None
        can_repeat = not is_syntax and token not in _ASSERTIONS
        if is_syntax or token == ")":
            parts.append(token)
        elif token in _ASSERTIONS:
            parts.append(_ASSERTIONS[token])
        elif token == ".":
            parts.append(r"[^\n\r\u2028\u2029]")
        elif token[0] == "[":
            parts.append(_character_class(token[1:-1], escape))
        elif group := _referenced_group(token, groups):
            # A group that has not matched stands for the empty text.
            parts.append(rf"(?({group})\g<{group}>)")
        else:
            parts += map(_atom, re.findall(f"(?s){escape}|.", token))
    return "".join(parts)


def _referenced_group(token: str, groups: list[str]) -> str | None:
    if token.startswith(r"\k<") and set(groups) - {"("}:
        return token[3:-1]
    is_number = re.fullmatch(r"\\[1-9][0-9]*", token) and int(token[1:]) <= len(groups)
    return token[1:] if is_number else None


def _character_class(body: str, escape: str) -> str:
    items = re.findall(f"(?s){escape}|.", body.removeprefix("^"))
    options = []
    while items:
        if len(items) > 2 and items[1] == "-" and not (_is_set(items[0]) or _is_set(items[2])):
            options.append(f"[{_atom(items[0])}-{_atom(items[2])}]")
            del items[:3]
        else:
            # Beside a set, as in [\w-.], the hyphen is itself.
            taken = 3 if items[1:2] == ["-"] else 1
            options += map(_atom, items[:taken])
            del items[:taken]
    inside = "".join(each[1:-1] if each[0] == "[" else each for each in options if each[:2] != "[^")
    complements = [each for each in options if each[:2] == "[^"]
    if inside and not complements:
        return f"[^{inside}]" if body.startswith("^") else f"[{inside}]"
    # Lookaheads keep overlapping alternatives from multiplying the ways to match.
    union = "|".join([*complements, *([f"[{inside}]"] if inside else [])]) or "(?!)"
    return f"(?:(?{'!' if body.startswith('^') else '='}{union})(?s:.))"


def _is_set(item: str) -> bool:
    return re.fullmatch(r"\\(?:[dDwWsS]|[pP]\{.+)", item) is not None


def _atom(item: str) -> str:
    """Write one character, or one escape that stands for a set of them."""
    name = item[1:]
    if _is_set(item):
        if name[0] in "pP":
            return item
        return f"[{'^' if name.isupper() else ''}{_SETS[name.lower()]}]"
    if not name:
        character = item
    elif name[0] in "01234567":
        character = chr(int(name, 8))
    elif len(name) == 1:
        character = _CONTROLS.get(name, name)
    else:
        character = chr(ord(name[1]) % 32 if name[0] == "c" else int(name[1:].strip("{}"), 16))
    code = ord(character)
    if character.isalnum():
        return character
    return rf"\u{code:04x}" if code <= 0xFFFF else character
