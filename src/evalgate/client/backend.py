"""The operations that any backend offers. Requests and replies are JSON, as on the wire."""

from typing import Protocol

from evalgate.schema.jsonvalue import JsonObject


class Backend(Protocol):
    """Whatever is sent must be masked already. Failures are raised as `EvalgateError`."""

    async def ensure_suite(
        self,
        name: str,
        content_hash: str,
        definition: JsonObject | None = None,
        *,
        dry_run: bool = False,
    ) -> JsonObject:
        """`{"result": "definitionRequired"}`, or `{"result", "suiteId", "contentHash"}`.

        A dry run writes nothing, and adds `changes`: `added`, `edited`, `removed`, `settings`.
        """

    async def start_run(self, request: JsonObject) -> JsonObject:
        """`{"runId"}`, for `{"suiteId", "contentHash", "strict", "minScore", "file"?, "cases"}`.

        A case is `{"name", "fingerprint", "tags"?, "file"?, "line"?}`.
        """

    async def add_results(self, run_id: str, results: list[JsonObject]) -> None:
        """Stores items made by `result_record`, once for each case and repeat."""

    async def finish_run(self, run_id: str, undecided: str | None = None) -> JsonObject:
        """Decides the run, once, and gives its summary. A case with no result is undecided.

        `undecided` is a reason that applies to every case, such as the suite's fixture raising.
        """

    async def history(self, suite_name: str | None = None, limit: int = 20) -> list[JsonObject]:
        """Summaries of runs, newest first. An unfinished one is `running`, with no score."""

    async def get_run(self, run_id: str) -> JsonObject:
        """The run's summary and its `cases`, each with its `status` and `attempts`."""

    async def get_results(self, run_id: str, case_name: str) -> list[JsonObject]:
        """One case's results as they were added, with whole outputs, steps and tool calls."""

    async def close(self) -> None:
        """Waits for the operations under way, and lets go of connections."""
