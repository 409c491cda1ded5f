"""Keeps a case's answer, and columns that nobody chose, from being passed on to a model."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import quote, shorten

_WORD = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ANSWER = lazy_regex(
    r"(expected|ideal|gold|golden|ground ?truth|correct)( .+)?"
    r"|((best|final|right|true|reference|target|model|desired|accepted|canonical|incorrect) )?"
    r"(answer|solution|label|output|response|completion)s?( (key|text|aliases|index|idx))?"
    r"|targets?|references?|truth|rubric"
)


class Unasked(NamedTuple):
    """The variables of a case that nobody listed as the target's input."""

    names: Collection[str]
    # Whether they are a file's leftover columns, and not written out as variables.
    are_columns: bool

    def refuse_answers(self, sent: Iterable[str], receiver: str, otherwise: str) -> None:
        for name in sent:
            if name in self.names and _is_answer(name):
                shown = shorten(name)
                remedy = (
                    f"Pass expected={quote(shown)} to load_cases, or choose with variables=."
                    if self.are_columns
                    else f"Make it the case's 'expected'. If it is an input, {otherwise}."
                )
                raise DefinitionError(
                    f"{shown!r} looks like the answer, and would be sent to {receiver}. {remedy}",
                    path=f"input.variables.{name}",
                )

    def refuse_answers_in_metadata(self, sent: JsonObject, receiver: str) -> None:
        """Refuse a leftover `metadata` column that holds an answer, as Inspect's may."""
        metadata = sent.get("metadata")
        if not (self.are_columns and "metadata" in self.names and isinstance(metadata, dict)):
            return
        for key in metadata:
            if _is_answer(key):
                raise DefinitionError(
                    f"{shorten(key)!r} in 'metadata' looks like the answer, and would be sent to "
                    f"{receiver}. Choose the columns to send with variables=.",
                    path="input.variables.metadata",
                )


@lru_cache(maxsize=256)
def _is_answer(name: str) -> bool:
    return bool(_ANSWER.fullmatch(" ".join(_WORD.findall(name)).lower()))
