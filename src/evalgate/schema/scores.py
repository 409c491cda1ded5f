"""A score: a named value attached to a run by code, a judge or a person."""

import numbers
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.fields import OR_NULL, Id, ReadAs, Text
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.limits import MAX_VALUE
from evalgate.schema.text import quote

DATA_TYPES = ("numeric", "boolean", "categorical")
SOURCES = ("code", "llm-judge", "human")
# The kind of a failed assertion's outcome, which has no grader: its label identifies it.
ASSERTION_KIND = "assert"
MAX_NAME_LENGTH = 1_000
MAX_TEXT_LENGTH = 100_000
# Such as 0,3 or 80% or 4/5.
_LIKE_A_NUMBER = lazy_regex(r"[-+\u2212]?[.,]?\d[\d.,/%\s]*")


@dataclass(frozen=True, slots=True)
class Score:
    name: Text
    # 1 or 0 for a boolean; a categorical score need not have one.
    value: Annotated[float | None, OR_NULL]
    string_value: Text | None = None
    data_type: Annotated[str, OR_NULL] = "numeric"
    comment: Text | None = None
    # A person's score is added to a stored run, and never arrives with one.
    source: Annotated[str, ReadAs(Literal["code", "llm-judge"])] = "code"
    # The scored run, when it is not the one that made the score.
    run_id: Id | None = None
    # The id of the step that was running when it was made.
    step: Text | None = None

    def checked(self) -> Self:
        typed = make_score(
            self.name,
            self.value,
            string_value=self.string_value,
            data_type=self.data_type,
            comment=self.comment,
            source=self.source,
        )
        return replace(self, data_type=typed.data_type)


@dataclass(frozen=True, slots=True)
class Assertion:
    """One call of `ctx.asserts`. Each is kept, though only the first of a name is a score."""

    name: Text
    # Why it did not hold, and where it is written. None if it held.
    fault: Text | None
    # The id of the step that it was made in.
    step: Text | None
    is_the_score: bool


def make_score(
    name: object,
    value: object = None,
    *,
    string_value: str | None = None,
    data_type: str | None = None,
    comment: str | None = None,
    source: str,
    run_id: str | None = None,
) -> Score:
    """Makes a valid score. By default a bool is boolean, a number numeric, text categorical."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise DefinitionError(
            f"a score needs a name of 1 to {MAX_NAME_LENGTH:,} characters", path="name"
        )
    try:
        _check_text(string_value, "stringValue", "its string value")
        _check_text(comment, "comment", "its comment")
        _check_text(run_id, "runId", "the id of the scored run")
        _check_choice(source, SOURCES, "source", "source")
        number = _number(value)
        if data_type is None:
            plain = "boolean" if isinstance(value, bool) else "numeric"
            data_type = "categorical" if string_value is not None and number is None else plain
        _check_choice(data_type, DATA_TYPES, "dataType", "data type")
        _check_fit(data_type, number, string_value)
    except DefinitionError as error:
        raise error.within(f"score {quote(name)}") from None
    return Score(name, number, string_value, data_type, comment, source, run_id)


def read_typed(text: str, data_type: str | None) -> JsonObject:
    """Parse a typed value into a request's `value` or `stringValue`."""
    if not (text := text.strip()):
        raise DefinitionError("a score needs a value: a number, true or false, or a category.")
    if data_type == "categorical":
        return {"stringValue": text}
    if text.lower() in ("true", "false"):
        return {"value": text.lower() == "true"}
    try:
        number = float(text)
    except ValueError:
        if data_type or _LIKE_A_NUMBER.fullmatch(text):
            raise DefinitionError(
                f"{quote(text)} is not a number. Write one with a point, such as 0.3, or give "
                "the type categorical."
            ) from None
        return {"stringValue": text}
    return {"value": _number(number)}


def _check_text(text: object, path: str, what: str) -> None:
    if text is not None and (not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH):
        raise DefinitionError(
            f"{what} must be text of at most {MAX_TEXT_LENGTH:,} characters", path=path
        )


def _check_choice(given: object, choices: tuple[str, ...], path: str, what: str) -> None:
    if given not in choices:
        raise DefinitionError(
            f"unknown {what} {quote(str(given))}. {suggestion(str(given), choices)}", path=path
        )


def _number(value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real):
        raise DefinitionError(
            f"its value must be a number or a bool, not {type(value).__name__}; "
            "a category goes in its string value",
            path="value",
        )
    number: Any = value
    if not abs(number) <= MAX_VALUE:
        raise DefinitionError(f"its value must be finite, within ±{MAX_VALUE:g}", path="value")
    return float(value)


def _check_fit(data_type: str, number: float | None, string_value: str | None) -> None:
    if data_type == "categorical":
        if not string_value:
            raise DefinitionError("a categorical score needs a string value", path="stringValue")
    elif number is None:
        raise DefinitionError(
            f"a {data_type} score needs a value; a category goes in its string value", path="value"
        )
    elif data_type == "boolean" and number not in (0, 1):
        raise DefinitionError(f"a boolean score is 1 or 0, not {number:g}", path="value")
