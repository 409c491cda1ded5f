"""One suite's part in an invocation, wherever its target runs."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.definitions.suite import Suite
from evalgate.gate.verdict import Policy
from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.text import plural, shorten

_MAX_RACES = 25


class Observer(Protocol):
    def begin(self, total_cases: int, policy: Policy) -> None: ...
    def suite_started(self, suite: SuiteResult) -> None: ...
    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None: ...
    def cases_finished_elsewhere(self, count: int) -> None: ...
    def suite_finished(self, suite: SuiteResult) -> None: ...
    def warn(self, message: str) -> None: ...


class Silence:
    def begin(self, total_cases: int, policy: Policy) -> None: ...
    def suite_started(self, suite: SuiteResult) -> None: ...
    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None: ...
    def cases_finished_elsewhere(self, count: int) -> None: ...
    def suite_finished(self, suite: SuiteResult) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass
class Job(ABC):
    suite: Suite
    result: SuiteResult
    policy: Policy
    # None when the suite is virtual.
    content_hash: str | None

    @abstractmethod
    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        """Fills in `result`. `note` takes a failure that stops no case."""

    @property
    @abstractmethod
    def read_model_override(self) -> bool: ...

    async def call_on_own_suite(
        self, backend: Backend, name: str, request: JsonObject
    ) -> JsonObject:
        """Another branch may have ensured the suite in between; then this one ensures again."""
        for attempt in range(_MAX_RACES):
            saved = {"suiteId": self.result.suite_id, "contentHash": self.content_hash}
            try:
                reply: JsonObject = await backend.call(name, request | saved, trusted=True)
            except Conflict as conflict:
                if conflict.code != "SUITE_CHANGED":
                    raise
            else:
                return reply
            await asyncio.sleep(random.uniform(0, 0.05 * attempt))
            ensured = await ensure_suite(backend, self.suite)
            self.result.suite_id, self.content_hash = ensured["suiteId"], ensured["contentHash"]
            self.result.warnings += archive_notice(self.suite.name, ensured)
        raise Unavailable(f"other branches keep ensuring the suite {self.suite.name!r}. Try again.")


def archive_notice(suite_name: str, ensured: JsonObject) -> list[str]:
    names = ensured.get("archived") or []
    notice = (
        f"converging {suite_name} archived {plural(len(names), 'case')} written outside the "
        f"repository: {shorten(', '.join(names), 400)}. `evalgate suites restore` undoes that."
    )
    return [notice] if names else []
