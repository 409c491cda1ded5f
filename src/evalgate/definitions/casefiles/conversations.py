"""Reads the columns of a conversation: its turns and its simulated user."""

import re

from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.casefiles.jsonfile import decode
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote, shorten

_TURNS = '["Refund order 1002", "Yes, go ahead"]'
_COUNT = re.compile(r"\s*\d+([.,]0*)?\s*")
# An object with one of these keys is meant as a simulated user, and not as a variable.
_USER_KEY = r"goal|instructions?|max_?turns"
_OTHER_NAMES = ("simulateduser", "simuser", "simulator", "usersimulator")
_USER_CELL = re.compile(rf"""(?is)\s*\{{(.*,)?\s*["'“]?({_USER_KEY})["'”]?\s*:""")


def is_blank(value: Json) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_count(value: Json) -> bool:
    return bool(_COUNT.fullmatch(value)) if isinstance(value, str) else type(value) in (int, float)


def read_turns(value: Json, column: str) -> Json:
    """Read a list of turns, which a table holds as JSON text. A blank is no conversation."""
    if is_blank(value):
        return None
    name = shorten(column)
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = decode_cell(value, column, _TURNS)
    if not isinstance(value, list):
        found = f"the number {shorten(str(value).strip())}" if is_count(value) else quote(value, 60)
        raise DefinitionError(
            f"the column {name!r} takes a list of what the user says, such as {_TURNS}, but holds "
            f"{found}. If it is a variable, pass turns=None to load_cases.",
            path="input.turns",
        )
    if any(isinstance(turn, dict) and "role" in turn for turn in value):
        raise DefinitionError(
            f"the column {name!r} holds messages with roles, but turns are only what the user "
            f"says, such as {_TURNS}. To use it as earlier history, pass messages={quote(name)} "
            "to load_cases.",
            path="input.turns",
        )
    return value


def is_simulated_user(value: Json) -> bool:
    """Whether a `user` column holds a simulated user, and not a name or a customer's record."""
    if isinstance(value, str):
        return bool(_USER_CELL.match(value))
    if not isinstance(value, dict):
        return False
    others = value.keys() - {"persona", "model"}
    if others and all(_is_misspelt_goal(key) and isinstance(value[key], str) for key in others):
        return True
    is_only_its_keys = "persona" in value and not others
    return is_only_its_keys or any(re.fullmatch(_USER_KEY, key, re.IGNORECASE) for key in value)


def _is_misspelt_goal(key: str) -> bool:
    return sorted(key.lower()) == sorted("goal") or key.lower() in ("gol", "goall")


def refuse_misplaced_user(key: str, value: Json, *, has_user: bool, has_turns: bool) -> None:
    """Refuse a simulated user, or its limit, under a key where it would be a variable."""
    letters = re.sub(r"[\W_]", "", key).lower()
    if is_blank(value):
        return
    if letters in _OTHER_NAMES and (has_turns or is_simulated_user(value)):
        remedy = f"would never speak. Pass user={quote(key)} to load_cases"
    elif letters == "maxturns" and has_user:
        remedy = "would not limit the simulated user. Put it inside 'user', beside the goal"
    else:
        return
    raise DefinitionError(
        f"{shorten(key)!r} {remedy}. If it is a variable, list it in variables=.", path=key
    )


def read_user(value: Json, column: str) -> Json:
    """Read a simulated user, which a table holds as JSON text. Other text is its goal."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return decode_cell(value, column, '{"goal": "Cancel booking Q69."}')
    return None if is_blank(value) else value


def without_blank_turn(variables: JsonObject) -> JsonObject:
    """Drop the blank cells that a conversation has in the columns of single-turn rows."""
    return {
        name: value
        for name, value in variables.items()
        if not (name in ("message", "input", "session_id") and is_blank(value))
    }


def decode_cell(cell: str, column: str, example: str) -> Json:
    try:
        return decode(cell.strip(), 1, f"Write it as {example}, with \\n for a line break.")
    except Fault as fault:
        raise DefinitionError(f"the column {shorten(column)!r}: {fault}") from None
