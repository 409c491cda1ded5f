"""Separates a model's answer from the thinking that it wrote into the same text."""

import json
import re

from evalgate.schema.lazy_regex import lazy_regex

_TAG = r"(?:\w{1,8}:)?(?:think|thinking|thought)"
_OPENING = lazy_regex(rf"[\s\ufeff]*(?:<({_TAG})>|\[(THINK)\]|◁(think)▷)", re.IGNORECASE)
_ANY_TAG = lazy_regex(r"<(/?)(?:\w{1,8}:)?think(?:ing)?>")
_QUOTES = {"`": "`", '"': '"', "'": "'", "“": "”", "‘": "’", "(": ")"}


def answer_in(reply: str) -> str | None:
    """Return what follows a reply's thinking, or None if the thinking never ends.

    Only the start of a reply is thinking. A reply with none is returned unchanged.
    """
    if "<" not in reply and "[" not in reply and "◁" not in reply:
        return reply
    start = 0 if _OPENING.match(reply) else _end_of_unopened(reply)
    while opening := _OPENING.match(reply, start):
        name = opening[1] or opening[2] or opening[3]
        closing = re.compile(rf"[<\[◁]/{name}[>\]▷]", re.IGNORECASE)
        tags = closing.finditer(reply, opening.end())
        if (end := next((tag for tag in tags if not _is_quoted(tag)), None)) is None:
            return None
        start = end.end()
    return reply[start:].lstrip() if start else reply


def without_thinking(reply: object) -> str:
    """Return a reply's answer, which is empty if it has none."""
    return answer_in(str(reply)) or ""


def _end_of_unopened(reply: str) -> int:
    """Find where thinking ends when the chat template wrote its opening tag, or else return 0."""
    tag = next((tag for tag in _ANY_TAG.finditer(reply) if not _is_quoted(tag)), None)
    if tag is None or not tag[1]:
        return 0
    before, after = reply[: tag.start()], reply[tag.end() :]
    line = before.rpartition("\n")[2]
    is_in_code = before.count("```") % 2 or line.replace("```", "").count("`") % 2
    is_in_a_sentence = (
        line.endswith(" ")
        and line.rstrip()[-1:] not in ("", ".", "!", "?", "…")
        and not after.startswith(("\n\n", "\r\n\r\n"))
    )
    return 0 if is_in_code or is_in_a_sentence or _is_json(reply) else tag.end()


def _is_quoted(tag: re.Match[str]) -> bool:
    """Whether the tag is in quotation marks, and not between a quotation and the next."""
    text, start, end = tag.string, tag.start(), tag.end()
    return (
        _QUOTES.get(text[max(start - 1, 0) : start]) == text[end : end + 1]
        and not text[max(start - 2, 0) : start - 1].strip(" \t\n([{:")
        and not text[end + 1 : end + 2].isalnum()
    )


def _is_json(reply: str) -> bool:
    try:
        json.loads(reply, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
