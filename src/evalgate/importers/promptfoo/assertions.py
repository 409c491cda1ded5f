"""Converts a promptfoo test's assertions, with their sets, weights and threshold, to graders."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from evalgate.definitions.casefiles.promptfoo import assertion_from_cell
from evalgate.graders.parse import read_grader
from evalgate.importers.promptfoo.context import Context, NotCarried
from evalgate.importers.promptfoo.equivalents import Assertion, number, refuse_other_keys
from evalgate.importers.promptfoo.python_assertions import (
    python_check,
    python_metric,
    python_source,
)
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote

__all__ = ["assertion_from_cell", "convert_assertions"]

_NO_ERROR = "no_error"
_SET_KEYS = ("type", "assert", "threshold", "weight", "metric")
# Every pattern of passes is tried, for up to this many assertions.
_MOST_TRIED = 12
# More than `weighted` forgives, and less than any two scores differ by.
_PAST_ROUNDING = 1e-9


def convert_assertions(test: JsonObject, ctx: Context) -> list[Json]:
    """Give a resolved test's graders, as a suite file's data."""
    options = test.get("options") or {}
    for key in ("transform", "postprocess"):
        if options.get(key):
            return [ctx.not_carried(f"options.{key} {quote(options[key], 80)}, so no assertion is")]
    if scoring := test.get("assertScoringFunction"):
        return [ctx.not_carried(f"assertScoringFunction {quote(scoring, 80)}, so no assertion is")]
    if not test.get("assert"):
        return [_NO_ERROR]
    graders = _Converter(options, ctx).group(test, is_set=False)
    has_gate = any(not (isinstance(each, dict) and each.get("soft")) for each in graders)
    return graders if has_gate else [_NO_ERROR, *graders]


class _Converter:
    def __init__(self, options: JsonObject, ctx: Context) -> None:
        self._options, self._ctx = options, ctx
        self._metrics: Counter[str] = Counter()

    def group(self, group: JsonObject, *, is_set: bool) -> list[Json]:
        """Convert a test or an `assert-set`. With a threshold, only its score counts."""
        try:
            items = _items(group, is_set=is_set)
            if group.get("threshold") is not None:
                return self._scored(items, number(group, "threshold"), is_set=is_set)
        except (NotCarried, DefinitionError) as error:
            subject = "an assert-set" if is_set else "the test's assertions"
            return [self._ctx.not_carried(f"{subject}: {error}")]
        return [
            grader
            for item in items
            for grader in (
                self.group(item, is_set=True) if _is_set(item) and not is_set else [self._one(item)]
            )
        ]

    def _one(self, item: JsonObject) -> Json:
        try:
            assertion = Assertion(item, self._options, self._ctx)
            is_soft = number(item, "weight", 1) == 0
            if assertion.kind == "python":
                grader = python_check(python_source(assertion), self._ctx)
            else:
                grader = assertion.grader()
                if name := assertion.metric_name():
                    self._metrics[name] += 1
                    count = self._metrics[name]
                    grader["name"] = name if count == 1 else f"{name} {count}"
                    if grader["name"] == next(iter(grader)).removeprefix("judges."):
                        del grader["name"]
                read_grader(grader)
        except (NotCarried, DefinitionError) as error:
            return self._ctx.not_carried(f"{_describe(item)}: {error}")
        return grader | {"soft": True} if is_soft else grader

    def _scored(self, items: list[JsonObject], threshold: float, *, is_set: bool) -> list[Json]:
        members: list[tuple[float, Json]] = []
        scripts, problems, is_binary = [], [], True
        for weight, item in _shares(items, may_nest=not is_set):
            try:
                assertion = Assertion(item, self._options, self._ctx)
                is_binary &= assertion.kind != "python" and not assertion.metric_name()
                if assertion.kind == "python":
                    scripts.append((weight, python_source(assertion)))
                else:
                    members.append((weight, assertion.scorer()))
                    read_grader(members[-1][1])
            except (NotCarried, DefinitionError) as error:
                problems.append(f"{_describe(item)}, under a threshold of {threshold:g}: {error}")
        if problems:
            return [self._ctx.not_carried(problem) for problem in problems]
        if is_binary and threshold <= 0:
            return [{**grader, "soft": True} for _, grader in members]
        bound = _bound(items, threshold) if is_binary else threshold
        if is_binary and bound > 1:
            raise NotCarried(f"no score can reach the threshold of {threshold:g}")
        if scripts:
            members.append(
                (sum(weight for weight, _ in scripts), python_metric(scripts, self._ctx))
            )
        weighted = {"weighted": [grader for _, grader in members], "at_least": bound}
        if len({weight for weight, _ in members}) > 1:
            weighted["weights"] = [weight for weight, _ in members]
        return [weighted]


def _is_set(item: JsonObject) -> bool:
    return bool(item.get("type") == "assert-set")


def _describe(item: JsonObject) -> str:
    value = "" if item.get("value") is None else f" {quote(item['value'], 60)}"
    return f"the assertion {quote(item.get('type'), 60)}{value}"


def _items(group: JsonObject, *, is_set: bool) -> list[JsonObject]:
    if is_set:
        refuse_other_keys(group, _SET_KEYS)
    items = group.get("assert")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise NotCarried(f"'assert' is {quote(items, 60)}, and not a list of maps")
    return items


def _shares(items: Sequence[JsonObject], *, may_nest: bool) -> Iterator[tuple[float, JsonObject]]:
    """Yield each assertion that counts, with its weight. A set shares out its own."""
    weights = [number(item, "weight", 1) for item in items]
    if not weights or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise NotCarried(f"the weights {quote(weights)} give no score")
    for weight, item in zip(weights, items, strict=True):
        if weight and _is_set(item) and may_nest:
            inner = list(_shares(_items(item, is_set=True), may_nest=False))
            total = sum(share for share, _ in inner)
            yield from ((weight * share / total, each) for share, each in inner)
        elif weight:
            yield weight, item


def _bound(items: Sequence[JsonObject], threshold: float) -> float:
    """Give the `at_least` that decides as promptfoo does, where 0.7 + 0.1 is less than 0.8."""
    count = len(list(_shares(items, may_nest=True)))
    if count > _MOST_TRIED:
        return threshold
    patterns = itertools.product((0, 1), repeat=count)
    scores = (_score(items, iter(passes)) for passes in patterns)
    passes = {score >= threshold for score in scores if math.isclose(score, threshold)}
    if len(passes) > 1:
        raise NotCarried(
            f"rounding puts some scores of {threshold:g} below that threshold in promptfoo, and "
            "others not; lower the threshold a little"
        )
    return threshold + _PAST_ROUNDING if passes == {False} else threshold


def _score(items: Sequence[JsonObject], passes: Iterator[int]) -> float:
    """Add up a score in promptfoo's order, which has the sets last."""
    total = weights = 0.0
    for item in sorted(items, key=_is_set):
        if weight := number(item, "weight", 1):
            total += weight * (_score(item["assert"], passes) if _is_set(item) else next(passes))
            weights += weight
    return total / weights
