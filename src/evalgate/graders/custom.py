"""Defines `check`, a grader written as a function, and how any grader calls the user's."""

import copy
import dataclasses
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self, TypeVar

from evalgate.graders import arguments
from evalgate.graders.base import Code, Finding, Grader, miss
from evalgate.schema.errors import DefinitionError, GraderError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, copy_json
from evalgate.schema.run import Run, Step, ToolCall
from evalgate.schema.text import shorten
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.workers import call, function_name

NEVER_AWAITED = "a coroutine that was never awaited; make it an async def, and await it there"
_REASON_LIMIT = 2000
_Record = TypeVar("_Record", Step, ToolCall)


class check(Grader, kind="code"):
    """Passes when `fn(run)`, sync or async, returns True or `(True, reason)`.

    Only the name travels: one read from the wire has no function until it is `bound`.
    """

    fn: Callable[[Run], object] | None
    _: KW_ONLY
    name: str | None = None

    def _validate(self) -> None:
        if self.fn is not None or self.name is None:
            refuse_unusable(self.fn, "check")
        name = _name_of(self.fn) if self.name is None else self.name
        self._store(name=arguments.text(name, "name"))

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        refuse_unknown_keys(given, ("name", "severity"))
        return cls(None, name=arguments.text(given.get("name"), "name"))

    @property
    def code(self) -> Code:
        return Code("check", str(self.name), self.fn)

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(fn=fn)

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        yield "name", self.wire_fields["name"], self.name

    def _arguments_source(self) -> str:
        return str(self.name)

    async def grade(self, run: Run) -> Finding:
        try:
            answer = await call_with_run(self, run)
        except AssertionError as error:
            post_mortem(error)
            return miss(shorten(str(error) or _failed_line(error), _REASON_LIMIT))
        return self._finding(answer)

    def _finding(self, answer: object) -> Finding:
        verdict, reason = split_reason(self, answer, '(False, "the total is missing")')
        if not _is_boolean(verdict):
            raise GraderError(f"{self.label} returned {_misuse(verdict)}")
        if reason:
            return Finding(bool(verdict), reason)
        return Finding(True) if verdict else miss("expected True, but the check returned False")


def call_with_run(grader: Grader, run: Run) -> Awaitable[object]:
    """Call a grader's function, on a thread unless it is async, with its own copy of the run."""
    code = grader.code
    if code is None or code.fn is None:
        raise GraderError(
            f"{grader.label} has no function here; run it where its suite file is loaded"
        )
    return call(code.fn, _private_copy(run))


def split_reason(grader: Grader, answer: object, example: str) -> tuple[object, str]:
    """Read a function's answer as a value, or as `(value, reason)`."""
    if not isinstance(answer, tuple) or len(answer) != 2:
        return answer, ""
    value, reason = answer
    if reason is not None and not isinstance(reason, str):
        raise GraderError(
            f"{grader.label} returned {arguments.describe(reason)} as its reason; "
            f"return text there, as in {example}"
        )
    return value, shorten(reason, _REASON_LIMIT) if reason else ""


def refuse_unusable(fn: object, builder: str) -> None:
    """Raise DefinitionError unless `fn` can be called with a run."""
    if isinstance(fn, Grader) or (isinstance(fn, type) and issubclass(fn, Grader)):
        raise DefinitionError(
            f"a built-in grader needs no {builder}() around it; list it by itself"
        )
    if not callable(fn):
        example = '"Hi" in run.text' if builder == "check" else "len(run.text)"
        raise arguments.refusal("fn", f"a function, such as lambda run: {example}", fn)
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except TypeError:
        raise DefinitionError(
            f"{_name_of(fn)} must take one argument, the run, which has .output, .expected and more"
        ) from None
    except ValueError:
        # Some built-in callables publish no signature.
        return


def _name_of(fn: object) -> str:
    return function_name(fn) or "<lambda>"


def _private_copy(run: Run) -> Run:
    """Copy a run, so that other graders and the report do not see what a check changes."""
    return dataclasses.replace(
        run,
        variables=copy_json(run.variables),
        messages=copy_json(run.messages),
        transcript=copy_json(run.transcript),
        expectation=copy.deepcopy(run.expectation),
        output=copy_json(run.output),
        context=list(run.context),
        context_ids=copy_json(run.context_ids),
        steps=[_copy_record(step, input=copy_json(step.input)) for step in run.steps],
        tool_calls=[_copy_record(made, args=copy_json(made.args)) for made in run.tool_calls],
        usage=[copy.copy(usage) for usage in run.usage],
        scores=list(run.scores),
        assertions=list(run.assertions),
        turns=[dataclasses.replace(turn, output=copy_json(turn.output)) for turn in run.turns],
    )


def _copy_record(record: _Record, **copied: Json) -> _Record:
    return dataclasses.replace(record, output=copy_json(record.output), **copied)


def _failed_line(error: AssertionError) -> str:
    line = traceback.extract_tb(error.__traceback__)[-1].line
    return f"failed: {line}" if line else "an assert failed"


def _is_boolean(value: object) -> bool:
    kind = type(value)
    return kind is bool or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_"))


def _misuse(value: object) -> str:
    if inspect.iscoroutine(value):
        value.close()
        return NEVER_AWAITED
    hint = " A check made of asserts ends with `return True`." if value is None else ""
    return f"{arguments.describe(value)}; return True, False or (True or False, reason).{hint}"
