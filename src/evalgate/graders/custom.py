"""Defines `check`, a grader written as a function."""

import copy
import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self, TypeVar

from evalgate.graders import arguments
from evalgate.graders.base import Finding, Grader, miss
from evalgate.schema.errors import DefinitionError, GraderError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, copy_json
from evalgate.schema.run import Run, Step, ToolCall
from evalgate.schema.text import shorten
from evalgate.tracing.workers import call, function_name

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
            _refuse_unusable(self.fn)
        name = _name_of(self.fn) if self.name is None else self.name
        self._store(name=arguments.text(name, "name"))

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        refuse_unknown_keys(given, ("name", "severity"))
        return cls(None, name=arguments.text(given.get("name"), "name"))

    def bound(self, fn: Callable[[Run], object]) -> Self:
        """Return a copy that runs `fn`, with the same name and severity."""
        return self._copy_with(fn=fn)

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        yield "name", self.wire_fields["name"], self.name

    def _arguments_source(self) -> str:
        return str(self.name)

    async def grade(self, run: Run) -> Finding:
        if self.fn is None:
            raise GraderError(
                f"{self.label} has no function here; run it where its suite file is loaded"
            )
        try:
            answer = await call(self.fn, _private_copy(run))
        except AssertionError as error:
            return miss(shorten(str(error) or _failed_line(error), _REASON_LIMIT))
        return self._finding(answer)

    def _finding(self, answer: object) -> Finding:
        verdict, reason = (
            answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
        )
        if not _is_boolean(verdict):
            raise GraderError(f"{self.label} returned {_misuse(verdict)}")
        if reason is not None and not isinstance(reason, str):
            raise GraderError(
                f"{self.label} returned {arguments.describe(reason)} as its reason; "
                'return text there, as in (False, "the total is missing")'
            )
        if reason:
            return Finding(bool(verdict), shorten(reason, _REASON_LIMIT))
        return Finding(True) if verdict else miss("expected True, but the check returned False")


def _refuse_unusable(fn: object) -> None:
    if isinstance(fn, Grader) or (isinstance(fn, type) and issubclass(fn, Grader)):
        raise DefinitionError("a built-in grader needs no check() around it; list it by itself")
    if not callable(fn):
        raise arguments.refusal("fn", 'a function, such as lambda run: "Hi" in run.text', fn)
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
        steps=[_copy_record(step, input=copy_json(step.input)) for step in run.steps],
        tool_calls=[_copy_record(made, args=copy_json(made.args)) for made in run.tool_calls],
        usage=[copy.copy(usage) for usage in run.usage],
        scores=list(run.scores),
        assertions=list(run.assertions),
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
        return "a coroutine that was never awaited; make the check an async def, and await it there"
    hint = " A check made of asserts ends with `return True`." if value is None else ""
    return f"{arguments.describe(value)}; return True, False or (True or False, reason).{hint}"
