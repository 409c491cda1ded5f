"""Reads what the retrieval measures compare: a run's ranking, and a case's relevant ids."""

import re
from collections.abc import Set
from contextlib import suppress

from evalgate.graders.reading import NotJson, read_json
from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.jsonvalue import Json, parse_json
from evalgate.schema.limits import MAX_VALUE
from evalgate.schema.passages import passage_id
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import quote, shorten

_SEPARATOR = re.compile(r"[,;|\r\n]")
_FORMS = 'such as ["doc-1", "doc-7"], or a map of id to gain, such as {"doc-1": 2}'
_RECORD = 'Call record_context([{"id": ..., "text": ...}]) in the target, or return a list of ids.'


def ranking_of(run: Run) -> list[str]:
    """List the ids that a run retrieved, best first and each once, or raise GraderError."""
    ids = run.context_ids or _ids_in_output(run)
    if ids is not None:
        return list(dict.fromkeys(ids))
    if run.context:
        raise GraderError(f'no ranking: no passage given to record_context has an "id". {_RECORD}')
    if run.context_ids is not None:
        return []
    if isinstance(run.output, Set):
        raise GraderError("no ranking: the output is a set, which has no order. Return a list.")
    output = "None" if run.output is None else shorten(run.text, 80) or "empty"
    raise GraderError(f"no ranking: no context was recorded, and the output is {output}. {_RECORD}")


def _ids_in_output(run: Run) -> list[str] | None:
    output = run.output
    if ids := _plain_ids(output):
        return ids
    if run.text.lstrip().startswith("[") and not isinstance(output, Set):
        with suppress(NotJson):
            items = read_json(run.text)
            found = [passage_id(item.get("id") if type(item) is dict else item) for item in items]
            if None not in found:
                return [each for each in found if each is not None]
    return None


def _plain_ids(value: object) -> list[str] | None:
    """Read a list of texts, which is the usual form and needs no parsing."""
    if type(value) is not list:
        return None
    try:
        ids = [*map(str.strip, value)]
    except TypeError:
        return None
    return ids if all(ids) else None


def relevant_gains(expected: Expected | None) -> dict[str, float]:
    """Map each relevant id to its gain, above 0. Raises DefinitionError if there is none."""
    if expected is None or (expected.json is None and expected.text is None):
        raise DefinitionError(
            f"needs the relevant ids as the case's expected value, {_FORMS}. "
            'If a case file has them in another column, pass load_cases(expected="...").'
        )
    if ids := _plain_ids(expected.json):
        return dict.fromkeys(ids, 1)
    value = unpacked(expected.text if expected.json is None else expected.json)
    if isinstance(value, dict) and "relevant" in value:
        value = unpacked(value["relevant"])
    gains: dict[str, float] = {}
    if isinstance(value, dict):
        for key, gain in value.items():
            if not isinstance(gain, int | float) or abs(gain) > MAX_VALUE:
                raise DefinitionError(
                    f"needs a number as the gain of {quote(key, 80)}; got {quote(gain, 80)}. "
                    'Beside other values, the ids go under "relevant".'
                )
            if gain > 0:
                name = _id(key)
                gains[name] = max(gains.get(name, 0), gain)
    elif value is not None:
        gains = dict.fromkeys(map(_id, value if isinstance(value, list) else [value]), 1)
    if not gains:
        raise DefinitionError(
            "is undefined for a case with no relevant id. List one, or grade the case in a suite "
            "that does not measure retrieval."
        )
    return gains


def _id(value: Json) -> str:
    if (found := passage_id(value)) is None:
        raise DefinitionError(
            f"needs ids that are text or numbers, {_FORMS}; got {quote(value, 80)}"
        )
    return found


def unpacked(value: Json) -> Json:
    """Read text as a table's cell: a list or a map that it spells, or ids with separators."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith(("[", "{")):
        # pandas writes a list with Python's quotes.
        is_python = '"' not in text and "\\" not in text
        with suppress(ValueError, DefinitionError):
            return parse_json(text.replace("'", '"') if is_python else text)
    else:
        ids = [each.strip() for each in _SEPARATOR.split(text) if each.strip()]
        # An answer in words must not pass for an id that is never retrieved.
        if not any(len(each.split()) > 1 or each[0] in "\"'“‘(" for each in ids):
            return ids
    raise DefinitionError(
        f"cannot read {quote(text, 80)} as relevant ids. Write them as a JSON list, {_FORMS}; "
        'beside an answer, as {"relevant": [...], "text": "..."}.'
    )
