"""`ctx.asserts`: checks that a flow makes of itself, kept as scores and for the gate."""

import os
import sys
from collections.abc import Coroutine, Sequence
from typing import Any

from evalgate.schema.jsonvalue import json_equal, lenient_json
from evalgate.schema.run import Expected
from evalgate.schema.scores import Assertion, make_score
from evalgate.schema.text import quote, shorten
from evalgate.schema.trace import current_span
from evalgate.targets.awaiting import AwaitGuard
from evalgate.targets.stepper import Stepper

_OF_THE_EVAL: Any = object()
_Held = Coroutine[Any, Any, bool]


class Asserts:
    def __init__(self, stepper: Stepper, guard: AwaitGuard) -> None:
        self._stepper = stepper
        self._guard = guard

    def equals(
        self,
        actual: object,
        *,
        expected: object = _OF_THE_EVAL,
        name: str = "match",
        comment: str | None = None,
    ) -> _Held:
        """Whether `actual` equals `ctx.eval.expected` as JSON. With none, False, but no miss."""
        got = lenient_json(actual, "the value")
        if expected is _OF_THE_EVAL:
            given = self._stepper.journal.expected
            forms = [given.text, given.json] if isinstance(given, Expected) else [given]
            wanted = [form for form in forms if form is not None]
        else:
            wanted = [lenient_json(expected, "expected")]
        if any(json_equal(got, form) for form in wanted):
            return self._score(name, None, comment)
        if not wanted:
            return self._score(name, "the run has no expected value", comment, gates=False)
        return self._score(name, f"expected {quote(wanted[0])}, but got {quote(got)}", comment)

    def used_step(
        self, step: str, /, *, name: str | None = None, comment: str | None = None
    ) -> _Held:
        """Whether a step of this name or id has started."""
        if not isinstance(step, str):
            raise TypeError('write ctx.asserts.used_step("name")')
        return self._score(name or f"used:{step}", self._missing([step]), comment)

    def sequence(
        self, names: Sequence[str], *, name: str = "sequence", comment: str | None = None
    ) -> _Held:
        """Whether these steps have started in this order, with any others between them."""
        if not (isinstance(names, list | tuple) and names and all(type(n) is str for n in names)):
            raise TypeError('write ctx.asserts.sequence(["first", "second"])')
        return self._score(name, self._missing(names), comment)

    def _missing(self, names: Sequence[str]) -> str | None:
        remaining = iter(self._stepper.trace.steps)
        for index, name in enumerate(names):
            if not any(name in (step.name, step.id) for step in remaining):
                after = f" after {shorten(names[index - 1])!r}" if index else ""
                return f"the step {shorten(name)!r} did not run{after}"
        return None

    def _score(
        self, name: str, fault: str | None, comment: str | None, *, gates: bool = True
    ) -> _Held:
        score = make_score(name, fault is None, comment=comment or fault, source="code")
        reason = None
        if fault is not None:
            caller = sys._getframe(2)
            place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
            reason = f"{comment}: {fault} ({place})" if comment else f"{fault} ({place})"

        async def record() -> bool:
            trace, span = self._stepper.trace, current_span.get()
            if gates and not trace.closed:
                is_first = not any(s.name == name and s.run_id is None for s in trace.run.scores)
                trace.run.assertions.append(
                    Assertion(name, reason, span.step_id if span else None, is_first)
                )
            await self._stepper.score(score)
            return fault is None

        return self._guard.watch("assertion", name, record())
