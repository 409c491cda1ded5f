"""Reads a promptfoo test: its variables, and the assertions that have an exact equivalent."""

import csv
import re

from evalgate.definitions.casefiles.shapes import (
    Shape,
    is_list_with,
    no_equivalent,
    refuse_indented_checks,
    require_equal,
)
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, as_text
from evalgate.schema.text import quote, shorten

_CELL = re.compile(
    r"(?P<type>[a-z][a-z0-9-]*)(?:\((?P<limit>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?", re.S
)
# A cell that starts with none of these is an answer, to be matched whole.
_TYPES = re.compile(
    r"(not-)?(equals|i?contains(-(all|any|json|html|sql|xml))?|regex|starts-with|cost|latency"
    r"|is-(json|html|sql|xml|refusal|valid-.+)|javascript|python|ruby|fn|eval|file|webhook|grade"
    r"|(llm|search|agent)-rubric|g-eval|factuality|model-graded-.+|similar|classifier|moderation"
    r"|(answer|conversation)-relevance|context-(faithfulness|recall|relevance)|guardrails|pi"
    r"|levenshtein|bleu|gleu|meteor|rouge-.|perplexity(-score)?|finish-reason|select-best"
    r"|max-score|word-count|tool-call-f1|skill-used|trace-.+|trajectory|promptfoo|assert-set)"
)
_SEARCH = re.compile(r"(?P<ignore_case>i?)contains(?:-(?P<many>all|any))?")
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LIMITS = {"latency": "maxMs", "cost": "maxUsd"}
_CODE = ("javascript", "python", "ruby", "fn", "eval", "file")
_SETTINGS = {
    "threshold": "Every grader must pass: remove it, and make the optional ones soft in 'expect'",
    "options": "Remove it, and change the prompt or the output in the target",
    "prefix": "Remove it, and put the text in the target's prompt",
    "suffix": "Remove it, and put the text in the target's prompt",
    "provider": "Remove it: the suite's target chooses the model",
    "providers": "Remove it: the suite's target chooses the model",
    "prompts": "Remove it: the suite's target holds the prompt",
    "provideroutput": "Make it a variable, and return it from the target",
    "assertscoringfunction": "Remove it: every grader must pass",
}
_CELL_SYNONYMS = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_SCRIPT = re.compile(r"file://.+\.(py|[cm]?[jt]s)(?::.+)?")
_HARMLESS_OPTIONS = {"disableVarExpansion", "runSerially"}


def read_test(shape: Shape, row: JsonObject, expected: str | None) -> None:
    """Move what `row` says in promptfoo's words out of the shape's columns."""
    assertions: list[tuple[str, Json]] = []
    # In a table, every column without the two underscores is a variable.
    is_table = "vars" not in row and any(key.startswith("__") for key in row)
    for key, value in row.items():
        word = key.removeprefix("__").casefold()
        is_blank = value in (None, [], {}) or (isinstance(value, str) and not value.strip())
        if key == "assert" and isinstance(value, list) and not is_list_with(value, "kind"):
            assertions += [(key, each) for each in value]
        elif key == "vars":
            shape.inputs = _variables(value, row.get("options"))
        elif is_table and not key.startswith("__"):
            _refuse_file(key, value)
            continue
        elif key.startswith("__") and word.startswith("expected"):
            assertions += [] if is_blank else [(key, _from_cell(as_text(value).strip()))]
        elif word == "description":
            shape.title = None if is_blank else as_text(value).strip()
        elif word.partition(":")[0] == "metadata":
            shape.tags += [] if is_blank else metadata_tags(key.partition(":")[2], value)
        elif word in _SETTINGS or key.startswith("__config"):
            if not is_blank and not (isinstance(value, dict) and value.keys() <= _HARMLESS_OPTIONS):
                raise no_equivalent(f"promptfoo's {shorten(key)!r}", _SETTINGS.get(word, ""))
        elif key != "__metric":
            continue
        del shape.columns[key]
    variables = shape.columns | shape.inputs
    for key, assertion in assertions:
        try:
            _add(shape, assertion, variables, expected)
        except DefinitionError as error:
            raise error.within(repr(shorten(key))) from None


def _variables(given: Json, options: Json) -> JsonObject:
    if not isinstance(given, dict | None):
        raise DefinitionError(
            f"'vars' is {quote(given, 60)}, and a case file loads no other file. "
            "Write the variables in the row.",
            path="vars",
        )
    expands = not (isinstance(options, dict) and options.get("disableVarExpansion"))
    refuse_indented_checks(given or {}, "vars")
    for name, value in (given or {}).items():
        _refuse_file(name, value)
        if expands and isinstance(value, list) and value and isinstance(value[0], str):
            raise DefinitionError(
                f"{shorten(name)!r} in 'vars' is a list, from which promptfoo makes a test for "
                "each item. Write a row for each, or add options: {disableVarExpansion: true}.",
                path="vars",
            )
    return dict(given or {})


def _refuse_file(name: str, value: Json) -> None:
    if isinstance(value, str) and value.startswith(("file://", "package:")):
        raise DefinitionError(
            f"{shorten(name)!r} is {quote(value, 60)}, and a case file loads no other file. "
            "Write the value in the row."
        )


def metadata_tags(key: str, value: Json) -> list[str]:
    """Turn metadata, by which promptfoo filters tests, into `key:value` tags."""
    if isinstance(value, dict):
        return [] if key else [tag for pair in value.items() for tag in metadata_tags(*pair)]
    if key.endswith("[]") and isinstance(value, str):
        key, value = key[:-2], [item.strip() for item in value.split(",")]
    items = value if isinstance(value, list) else [value]
    return [
        f"{key}:{as_text(item)}" for item in items if key and isinstance(item, str | int | float)
    ]


def _from_cell(text: str) -> JsonObject:
    """Parse `type(limit):value`."""
    parts = _CELL.fullmatch(text)
    if not parts or not _TYPES.fullmatch(parts["type"]):
        return {"type": "equals", "value": text}
    assertion: JsonObject = {"type": parts["type"]}
    if parts["limit"]:
        assertion["threshold"] = float(parts["limit"])
    if value := (parts["value"] or "").strip():
        assertion["value"] = value
    return assertion


def assertion_from_cell(text: str) -> JsonObject:
    """Read an `__expected` cell as promptfoo does, with the defaults that it gives to a cell."""
    kind, colon, rest = text.partition(":")
    if colon and kind in _CELL_SYNONYMS:
        return {"type": _CELL_SYNONYMS[kind], "value": rest.strip()}
    if script := _SCRIPT.fullmatch(text):
        return {"type": "python" if script[1] == "py" else "javascript", "value": text}
    text = re.sub(r"\A((?:not-)?similar):cosine(?=[(:])", r"\1", text)
    if re.match(r"(?:not-)?similar:(?:dot|euclidean)[(:]", text):
        return {"type": re.split(r"(?<!similar)[(:]", text)[0]}
    assertion = _from_cell(text)
    kind = assertion["type"].removeprefix("not-")
    if kind in (*_CELL_SYNONYMS, "file", "promptfoo", "assert-set", "select-best", "max-score"):
        return {"type": "equals", "value": text}
    if kind in ("similar", "answer-relevance", "context-faithfulness", *_LIMITS):
        assertion.setdefault("threshold", 0.8 if kind == "similar" else 0.75)
    return assertion


def _add(shape: Shape, assertion: Json, variables: JsonObject, expected: str | None) -> None:
    if not isinstance(assertion, dict) or not isinstance(assertion.get("type"), str):
        raise DefinitionError(
            f"an assertion needs a 'type', as in {{type: contains, value: Hi}}; "
            f"got {quote(assertion, 60)}"
        )
    kind = assertion["type"]
    subject = f"promptfoo's {shorten(kind)!r}"
    if kind.removeprefix("not-") in _CODE:
        raise no_equivalent(subject, "A case file is never code: pass check(fn) in expect=")
    if kind in ("llm-rubric", "grade"):
        raise no_equivalent(
            subject, "For a judge, write {kind: ai, criteria: ...} in 'expect', or use expect="
        )
    value = _filled(assertion.get("value"), variables)
    if kind == "equals" and value is not None:
        require_equal(shape, value, expected)
    elif graders := _graders(kind, value, assertion.get("threshold")):
        shape.graders += graders
    else:
        raise no_equivalent(f"{subject} with the value {quote(value, 60)}")
    known = ("type", "value", "metric", "weight", *(["threshold"] if kind in _LIMITS else []))
    for key, setting in assertion.items():
        # A weight matters only to a threshold, except that 0 makes the assertion pass.
        if key not in known or (key == "weight" and setting == 0):
            raise no_equivalent(f"{subject} with {shorten(key)!r}")


def _filled(value: Json, variables: JsonObject) -> Json:
    """Fill the plain `{{variable}}` placeholders of an assertion's value."""
    if isinstance(value, list):
        return [_filled(item, variables) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    _refuse_file("value", value)
    if re.search(r"\{[{%#]", _PLACEHOLDER.sub("", value)) or not all(
        type(variables.get(name)) in (str, int) for name in _PLACEHOLDER.findall(value)
    ):
        raise no_equivalent(f"the template {quote(value, 60)}", "Write out the value")
    return _PLACEHOLDER.sub(lambda found: str(variables[found[1]]), value)


def _graders(kind: str, value: Json, limit: Json) -> tuple[Grader, ...]:
    """Build the graders that check the same thing, if there are any."""
    base = kind.removeprefix("not-")
    wires: list[JsonObject] = []
    if kind in _LIMITS and limit is not None:
        wires = [{"kind": kind, _LIMITS[kind]: limit}]
    elif kind == "is-json" and value is None:
        wires = [{"kind": "valid_json"}]
    elif kind == "is-json" and isinstance(value, dict):
        wires = [{"kind": "json_schema", "schema": value}]
    elif search := _SEARCH.fullmatch(base):
        wires = _searches(value, search["many"], not search["ignore_case"], base != kind)
    elif isinstance(value, str) and value:
        literal = re.escape(value)
        patterns = {"regex": value, "starts-with": rf"\A{literal}", "equals": rf"\A{literal}\Z"}
        if pattern := patterns.get(base):
            absent = rf"\A(?![\s\S]*?(?:{pattern}))"
            wires = [{"kind": "regex", "pattern": pattern if base == kind else absent}]
    return as_graders(wires, "assert")


def _searches(
    value: Json, many: str | None, case_sensitive: bool, negated: bool
) -> list[JsonObject]:
    if many and isinstance(value, str):
        try:
            cells = next(csv.reader([value], skipinitialspace=True), [])
        except csv.Error:
            raise DefinitionError(
                f"{quote(value, 60)} is not a short list on one line, such as a, b"
            ) from None
        value = [cell.strip() for cell in cells]
    items = value if many and isinstance(value, list) else [value]
    if not items or not all(type(item) in (str, int, float) and item != "" for item in items):
        return []
    texts = [str(item) for item in items]
    if len(texts) == 1 or many == ("any" if negated else "all"):
        kind = "not_contains" if negated else "contains"
        return [{"kind": kind, "value": text, "caseSensitive": case_sensitive} for text in texts]
    literals = [re.escape(text) for text in texts]
    one_is_absent = r"\A(?:" + "|".join(rf"(?![\s\S]*?{each})" for each in literals) + ")"
    pattern = one_is_absent if negated else "|".join(literals)
    return [{"kind": "regex", "pattern": pattern, "flags": "" if case_sensitive else "i"}]
