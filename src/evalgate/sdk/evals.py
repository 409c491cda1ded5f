"""`client.evals`."""

from collections.abc import Mapping
from typing import Any, Literal

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.client.running import run_named_suite, start
from evalgate.client.waiting import finished
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import Suite
from evalgate.definitions.wire import suite_from_wire
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.sdk.connection import Connection, given
from evalgate.sdk.reply import Reply
from evalgate.sdk.suites import Suites
from evalgate.targets.base import TargetName


class Evals:
    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._catalog = catalog
        self._connection = connection
        self.suites = Suites(connection)

    def ensure(self, suite: Suite | Mapping[str, Any], *, dry_run: bool = False) -> Reply:
        """Makes the saved suite match, and runs nothing."""
        read = _as_suite(suite)
        if read.virtual:
            raise ConfigError(f"the suite {read.name!r} is virtual, so it is never saved")
        return self._connection.run(lambda backend: ensure_suite(backend, read, dry_run=dry_run))

    def pull(self, name: str) -> Reply:
        """The saved suite's definition, with its hash."""
        return self._connection.call("pull_suite", given(name=name))

    def run_suite(
        self,
        suite: Suite | Mapping[str, Any] | str | None = None,
        *,
        suite_id: str | None = None,
        definition: Suite | Mapping[str, Any] | None = None,
        strict: bool = False,
        virtual: bool = False,
        model_override: str | None = None,
    ) -> Reply:
        """Runs a suite to its end, and returns the scores.

        `suite` is ensured first, unless virtual; `suite_id` names a saved one; `definition` is
        run inline, and nothing is stored.
        """
        if [suite, suite_id, definition].count(None) != 2:
            raise ConfigError("run_suite takes exactly one of a suite, suite_id= and definition=")
        chosen = suite or definition
        virtual = virtual or definition is not None
        options = given(strict=strict, virtual=virtual, model_override=model_override)
        read = None if isinstance(suite, str) or suite_id is not None else _as_suite(chosen)

        async def run(backend: Backend) -> JsonObject:
            if read is None:
                request = given(suite_id=suite or suite_id) | options
                return await finished(backend, await start(backend, "run_eval", request))
            if isinstance(read.target, TargetName):
                return await finished(backend, await run_named_suite(backend, read, options))
            from evalgate.pipeline.programmatic import run_suite_here

            settings = self._connection.settings
            return await run_suite_here(
                backend,
                settings,
                self._catalog,
                read,
                strict=strict,
                virtual=virtual,
                model=model_override,
            )

        return self._connection.run(run)

    def get_run_scores(self, run_id: str) -> Reply:
        """A stored run's outcomes, each with the `score_id` that `review_score` takes."""
        return self._connection.call("get_scores", {"runId": run_id})

    def review_score(self, score_id: str, verdict: Literal["agree", "disagree"] | None) -> Reply:
        """Says whether a judge was right. None clears an earlier review."""
        return self._connection.call("review_score", {"scoreId": score_id, "verdict": verdict})

    def decompose_criteria(self, criteria: str) -> Reply:
        """Splits a judge's criteria into single checks."""
        return self._connection.call("decompose_criteria", mask_json(given(criteria=criteria)))


def _as_suite(suite: Any) -> Suite:
    return suite if isinstance(suite, Suite) else suite_from_wire(suite)
