"""A scripted turn of a conversation: what the user says, and what is expected of the reply."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from evalgate.definitions.expected import as_expected, expected_from_wire
from evalgate.definitions.fields import inside, is_text
from evalgate.graders.base import Grader
from evalgate.graders.labels import label
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.limits import MAX_TURNS
from evalgate.schema.run import Expected
from evalgate.schema.text import shorten

_KEYS = ("message", "expect", "expected")
_EXAMPLE = '["Refund order 1002", "Yes, go ahead"]'


class Turn:
    """One message of the user's, with the graders and the expected value of its reply."""

    __slots__ = _KEYS

    def __init__(
        self,
        message: str,
        *,
        expect: Iterable[Grader | Mapping[str, Any]] = (),
        expected: Json = None,
        **unknown: object,
    ) -> None:
        refuse_unknown_keys(unknown, _KEYS)
        if not is_text(message):
            raise DefinitionError(
                f"a turn's message must be text that is not empty; got {shorten(repr(message))}",
                path="message",
            )
        self.message: str = strict_json(message, "message")
        self.expect = as_graders(expect, "expect")
        self.expected = as_expected(expected)
        for grader in self.expect:
            if isinstance(grader, label):
                raise DefinitionError(
                    f"{grader.label} gives a case one class, so it cannot grade a turn. Put it on "
                    "the case, or use matches_expected().",
                    path="expect",
                )
            grader.check_case(self.expected)

    def __repr__(self) -> str:
        return f"Turn({self.message!r})"


def as_turns(given: object) -> tuple[Turn, ...]:
    """Validate a case's turns, each of which is text, a `Turn` or its wire form."""
    if given is None:
        return ()
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise DefinitionError(
            f"turns must be a list such as {_EXAMPLE}; got {shorten(repr(given))}",
            path="input.turns",
        )
    turns = []
    for index, each in enumerate(given):
        if index == MAX_TURNS:
            raise DefinitionError(
                f"it is past the limit of {MAX_TURNS:,} turns", path="input.turns"
            )
        with inside(f"input.turns[{index}]", f"turn {index + 1}"):
            turns.append(_as_turn(each))
    if not turns:
        raise DefinitionError(
            f"turns is empty. List what the user says, as in {_EXAMPLE}, or leave it out.",
            path="input.turns",
        )
    return tuple(turns)


def _as_turn(given: Any) -> Turn:
    if isinstance(given, Turn):
        return given
    if not isinstance(given, Mapping):
        return Turn(given)
    if "role" in given:
        raise DefinitionError(
            'a turn is what the user says, as text or {"message": ...}, and the target gives the '
            "replies. Earlier history, with roles, goes in messages.",
            path="role",
        )
    refuse_unknown_keys(given, _KEYS)
    message: Any = given.get("message")
    return Turn(
        message,
        expect=() if given.get("expect") is None else given["expect"],
        expected=expected_from_wire(given.get("expected")),
    )


def refuse_unread_expected(
    turns: Sequence[Turn], graders: Sequence[Grader], expected: Expected | None
) -> None:
    """Refuse a turn's expected value that only seems to be compared, by a grader of its case."""
    for index, turn in enumerate(turns):
        is_the_cases = index == len(turns) - 1 and turn.expected == expected
        if turn.expected is None or turn.expect or is_the_cases:
            continue
        for comparing in filter(needs_expected, graders):
            raise DefinitionError(
                f"turn {index + 1} has an expected value and no grader. {comparing.label} on the "
                "case or the suite reads only the last reply and the case's expected value. Put "
                "a grader in the turn's expect.",
                path=f"input.turns[{index}].expected",
            )


def needs_expected(grader: Grader) -> bool:
    """Whether a grader compares with the expected value, and so refuses a case without one."""
    try:
        grader.check_case(None)
    except DefinitionError:
        return True
    return False


def turn_to_wire(turn: Turn) -> Json:
    """Write a turn in the form that is hashed: as text, if that is all that it has."""
    wire: JsonObject = {"message": turn.message}
    if turn.expect:
        wire["expect"] = [grader.wire for grader in turn.expect]
    if turn.expected is not None:
        wire["expected"] = turn.expected.to_wire()
    return wire if len(wire) > 1 else turn.message


def turns_without(turns: Sequence[Json], *keys: str) -> list[Json]:
    """Give the wire form that turns would have without these keys."""
    left = ({k: v for k, v in t.items() if k not in keys} if type(t) is dict else t for t in turns)
    return [t["message"] if type(t) is dict and t.keys() == {"message"} else t for t in left]


def flat_graders(case: Mapping[str, Any]) -> list[JsonObject]:
    """List the graders of a case's wire form by `grader_index`: its own, then each turn's."""
    turns = (case.get("input") or {}).get("turns") or ()
    of_turns = (wire for turn in turns if type(turn) is dict for wire in turn.get("expect") or ())
    return [*case["expect"], *of_turns]
