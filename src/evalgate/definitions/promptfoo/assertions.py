"""Calls promptfoo's Python assertions for an imported suite, and reads what they return."""

import asyncio
import inspect
import json
import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.definitions.promptfoo.python import load_function
from evalgate.definitions.promptfoo.target import rendered_prompt
from evalgate.llm.observing.blame import unobserved_outage
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import Json, copy_json
from evalgate.schema.run import Run
from evalgate.schema.text import quote
from evalgate.tracing.trace import describe_exception

_LEADING_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FIRST_INDENT = re.compile(r"^(?!\s*$)\s+", re.MULTILINE)


class Graded(NamedTuple):
    passed: bool
    score: float
    reason: str


def module_source(code: str) -> str:
    """Make a module whose `main` has an inline assertion, an expression or a body, as its code."""
    lines = code.split("\n") if "\n" in code else [f"return {code}"]
    indent = found[0] if "\n" in code and (found := _FIRST_INDENT.search(code)) else "    "
    return "import json\ndef main(output, context):\n" + "\n".join(indent + line for line in lines)


@dataclass(frozen=True)
class PythonAssertion:
    """Inline code, or a file's `function`, to be called with `(output, context)`."""

    source: str | Path
    _: KW_ONLY
    function: str = "get_assert"
    threshold: float | None = None
    negated: bool = False
    config: Json = None

    def check(self, run: Run) -> tuple[bool, str]:
        """Give the verdict, as a `check` does."""
        graded = self.grade(run)
        return graded.passed, graded.reason

    def grade(self, run: Run) -> Graded:
        """Call the code. As in promptfoo, an exception or an unusable result is a failure."""
        context = {"vars": copy_json(run.variables), "prompt": rendered_prompt(run)}
        context |= {"config": copy_json(self.config)} if self.config else {}
        function = self._load()
        try:
            result = function(copy_json(run.output), context)
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
            return self._read(json.loads(json.dumps(result, allow_nan=False)))
        except Exception as error:
            if isinstance(error, EvalgateError) or unobserved_outage(error):
                raise
            return Graded(False, 0, f"the assertion failed with {describe_exception(error)}")

    def _load(self) -> Callable[..., Any]:
        if isinstance(self.source, Path):
            return load_function(self.source, self.function)
        names: dict[str, Callable[..., Any]] = {}
        exec(compile(module_source(self.source), "<python assertion>", "exec"), names)
        return names["main"]

    def _read(self, result: Json) -> Graded:
        reason = f"the assertion returned {quote(result)}"
        if isinstance(result, str) and result.lower() in ("true", "false"):
            result = result.lower() == "true"
        elif isinstance(result, str) and result.startswith("{"):
            result = json.loads(result)
        if isinstance(result, bool):
            passed = result != self.negated
            return Graded(passed, float(passed), reason)
        if isinstance(result, dict):
            given: tuple[Json, Json] = result.get("pass", result.get("pass_")), result.get("score")
            passed, score = given
            if not (
                isinstance(passed, bool)
                and type(score) in (int, float)
                and math.isfinite(score)
                and isinstance(result.get("reason"), str)
            ):
                raise ValueError(f"{reason}, which needs 'pass', 'score' and 'reason'")
            passed &= self.threshold is None or score >= self.threshold
        elif not isinstance(result, list) and (number := _LEADING_NUMBER.match(str(result))):
            score = float(number[0])
            passed = score > 0 if self.threshold is None else score >= self.threshold
        else:
            raise ValueError(f"{reason}; return a boolean, a number or a dict")
        limit = "" if self.threshold is None else f", and the threshold is {self.threshold:g}"
        return Graded(passed != self.negated, score, reason + limit)


def mean_score(run: Run, *parts: tuple[float, PythonAssertion]) -> tuple[float, str]:
    """Give the weighted mean of the assertions' scores, as a `metric` does."""
    graded = [(weight, assertion.grade(run)) for weight, assertion in parts]
    mean = sum(weight * each.score for weight, each in graded) / sum(w for w, _ in graded)
    return mean, "; ".join(each.reason for _, each in graded)
