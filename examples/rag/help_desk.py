"""Answers from the shop's help pages. It quotes the best passage where a model would write."""

import json
import math
import re
from collections import Counter
from pathlib import Path

from evalgate import record_context

TOP_K = 3
STEM_LENGTH = 5

PASSAGES = json.loads(Path(__file__).with_name("passages.json").read_text(encoding="utf-8"))


def terms(text: str) -> set[str]:
    """Cuts words short, so that "delivery" finds "delivered"."""
    return {word[:STEM_LENGTH] for word in re.findall(r"\w+", text.lower())}


FREQUENCY = Counter(term for passage in PASSAGES for term in terms(passage["text"]))


def retrieve(question: str) -> list[dict]:
    """Ranks passages by the terms that they share with the question. Rare terms count most."""

    def score(passage: dict) -> float:
        shared = sorted(terms(question) & terms(passage["text"]))
        return sum(math.log(len(PASSAGES) / FREQUENCY[term]) for term in shared)

    return sorted(filter(score, PASSAGES), key=score, reverse=True)[:TOP_K]


def answer(question: str) -> str:
    passages = retrieve(question)
    record_context(passages)
    if not passages:
        return "The help pages do not say."
    return f"{passages[0]['text']} [{passages[0]['id']}]"
