"""Defines one suite's part in an invocation, and runs it when the server has its target."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import field
from typing import Any, Protocol, TypeVar

from evalgate.client.backend import SUITE_CHANGED, Backend, Send, send_for_own_suite, start
from evalgate.client.waiting import raise_problem, suite_result, wait_for_suite_run
from evalgate.definitions.suite import Suite
from evalgate.gate import effect
from evalgate.gate.effect import NOT_TESTED, attempts_of, gave_output, leave_untested
from evalgate.gate.verdict import Policy
from evalgate.llm.names import parse_model
from evalgate.schema.codec import encode
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict
from evalgate.schema.results import CaseResult, Shard, SuiteResult
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, shorten

MODEL_UNUSED = "--model had no effect: the target never read it. Code calls current_model()."


class Observer(Protocol):
    def begin(self, total_cases: int, policy: Policy) -> None: ...
    def suite_started(self, suite: SuiteResult) -> None: ...
    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None: ...
    def cases_finished_elsewhere(self, count: int) -> None: ...
    def suite_finished(self, suite: SuiteResult) -> None: ...
    def confirming(self, suite: SuiteResult, cases: int) -> None: ...
    def warn(self, message: str) -> None: ...


class Silence:
    def begin(self, total_cases: int, policy: Policy) -> None: ...
    def suite_started(self, suite: SuiteResult) -> None: ...
    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None: ...
    def cases_finished_elsewhere(self, count: int) -> None: ...
    def suite_finished(self, suite: SuiteResult) -> None: ...
    def confirming(self, suite: SuiteResult, cases: int) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass
class Job(ABC):
    suite: Suite
    result: SuiteResult
    policy: Policy
    # None when the suite is virtual.
    content_hash: str | None
    shard: Shard | None = field(default=None, kw_only=True)
    # Under --case or --failed, whose cases may never reach the code that a variant is for.
    is_debugging: bool = field(default=False, kw_only=True)

    @abstractmethod
    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        """Fills in `result`. `note` takes a failure that stops no case."""

    @property
    @abstractmethod
    def read_model_override(self) -> bool: ...

    @property
    def without_effect(self) -> str | None:
        """For a variant, what is wrong if `read_model_override` stays false."""
        if self.suite.variant is None:
            return None
        from evalgate.runner.variants import without_effect

        return without_effect(self.suite.variant)

    def refused_variant(self) -> str | None:
        """Say that the variant had no effect, unless the cases being debugged may explain it."""
        fault, model = idle_variant(self), self.result.model
        if fault and self.is_debugging and not self.shard:
            return fault if model and usual_model(self, model) else None
        return fault

    def drop_unused_model(self) -> bool:
        """Take a single --model off the result if the suite ran without it, and say if so."""
        asked = self.result.model and not (self.without_effect or self.shard)
        if is_unused := bool(asked and ignoring_model_override([self])):
            self.result.model = None
        return is_unused

    def began(self, run_id: str) -> None:
        """Take the id of its stored suite run."""
        self.result.run_id = run_id

    async def on_own_suite(self, backend: Backend, send: Send) -> JsonObject:
        """Send a request on the saved suite, ensuring it again if another branch changed it."""

        async def ensure_again() -> JsonObject:
            from evalgate.client.ensure import ensure_suite

            ensured = await ensure_suite(backend, self.suite)
            self.result.suite_id, self.content_hash = ensured["suiteId"], ensured["contentHash"]
            self.result.warnings += archive_notice(self.suite.name, ensured)
            return ensured

        saved = {"suiteId": self.result.suite_id, "contentHash": self.content_hash}
        try:
            return await send_for_own_suite(send, saved, ensure_again)
        except Conflict as conflict:
            if conflict.code != SUITE_CHANGED:
                raise
        raise Unavailable(f"other branches keep ensuring the suite {self.suite.name!r}. Try again.")


class Ran(Protocol):
    """A suite that has run, here or in shards."""

    @property
    def result(self) -> SuiteResult: ...
    @property
    def read_model_override(self) -> bool: ...
    @property
    def without_effect(self) -> str | None: ...


R = TypeVar("R", bound=Ran)


def ignoring_model_override(jobs: Sequence[R]) -> list[R]:
    """List the jobs whose target gave output without reading --model."""
    return [j for j in jobs if not j.read_model_override and gave_output(attempts_of(j.result))]


def idle_variant(job: Ran) -> str | None:
    result, was_read = job.result, job.read_model_override
    return effect.idle_variant(result.title, job.without_effect, was_read, attempts_of(result))


def usual_model(job: Ran, asked: str) -> str | None:
    """Name a model that the target called, unless it also called the one that was asked for."""
    models = {attempt.model for attempt in attempts_of(job.result) if attempt.model}
    # A reply may give the name with a date.
    same = re.compile(rf"(.*[:/])?{re.escape(parse_model(asked).name)}(-\d{{3}}.*)?")
    return None if any(map(same.fullmatch, models)) else min(models, default=None)


async def to_its_end(finishing: Coroutine[Any, Any, None]) -> None:
    """Await a recorder's last work. A cancellation takes effect only once that is done."""
    task = asyncio.create_task(finishing)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(EvalgateError):
            await task
        raise


def archive_notice(suite_name: str, ensured: JsonObject) -> list[str]:
    names = ensured.get("archived") or []
    notice = (
        f"converging {suite_name} archived {plural(len(names), 'case')} written outside the "
        f"repository: {shorten(', '.join(names), 400)}. `evalgate suites restore` undoes that."
    )
    return [notice] if names else []


@dataclass
class RemoteJob(Job):
    backend: Backend
    # It holds the checkout's cases and settings, so no later ensure changes what is run.
    request: JsonObject
    _override_used: bool = False

    @property
    def read_model_override(self) -> bool:
        return self._override_used

    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        result = self.result
        request = self.request | result.provenance | {"detail": True}
        if self.shard:
            request["shard"] = encode(self.shard)
        reply = await start(self.backend, "run_eval", request)
        result.run_id = reply["runId"]
        record = await wait_for_suite_run(self.backend, reply, observer.cases_finished_elsewhere)
        written_at = {mask(case.name): case for case in result.cases}
        graded = suite_result(record)
        for case in graded.cases:
            if here := written_at.get(case.name):
                case.file, case.line = here.file, here.line
        result.cases = graded.cases
        # The server sees only a shard's cases, and the merge has those that a threshold needs.
        merged = [spec for spec in result.thresholds if self.shard and not spec.skipped]
        untrue = tuple(f"{mask(spec.text)} was skipped:" for spec in merged)
        result.warnings += [each for each in graded.warnings if not each.startswith(untrue)]
        self._override_used = bool(record.get("modelOverrideUsed"))
        self.drop_unused_model()
        # The server knows neither of --case nor of what other shards read, so it is decided again.
        for attempt in attempts_of(result):
            if attempt.undecided == NOT_TESTED:
                attempt.undecided = None
        fault = idle_variant(self)
        if fault and record.get("problem", {}).get("message") == mask(fault):
            if self.shard or not self.refused_variant():
                return
            leave_untested(attempts_of(result))
        raise_problem(record)
