"""`client.evals.suites`: saved suites, by id."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from evalgate.client.backend import Backend, run_key
from evalgate.client.cases import (
    Cases,
    add_cases,
    wire_cases,
    wire_fields,
    with_graders,
    with_saved_graders,
)
from evalgate.client.export import export_cases
from evalgate.client.reviews import export_reviews
from evalgate.client.waiting import finished
from evalgate.definitions.case import Case
from evalgate.definitions.suite import GraderList, ToolMode
from evalgate.definitions.thresholds import ThresholdList
from evalgate.definitions.wire import wire_graders
from evalgate.graders.base import camel_case
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.sdk.connection import Reply, Resource, given
from evalgate.targets.tools.mocks import UnmatchedPolicy

# An argument left at this is not changed, where None clears the field.
_KEEP: Any = ...


class Suites(Resource):
    def create(
        self,
        name: str,
        *,
        flow_id: str | None = None,
        agent_id: str | None = None,
        description: str | None = None,
        graders: GraderList = (),
        thresholds: ThresholdList = (),
        cases: Cases = (),
        is_default: bool | None = None,
        recorded_tool_mode: ToolMode | None = None,
        recorded_tool_unmatched_policy: UnmatchedPolicy | None = None,
    ) -> Reply:
        """Create a suite for one flow or agent. Its target cannot change later."""
        fields = given(
            name=name,
            flow_id=flow_id,
            agent_id=agent_id,
            description=description,
            is_default=is_default,
            recorded_tool_mode=recorded_tool_mode,
            recorded_tool_unmatched_policy=recorded_tool_unmatched_policy,
        )
        shared = wire_graders(graders)
        content = {"graders": shared, "cases": with_graders(wire_cases(cases), shared)}
        settings = wire_fields(fields | {"thresholds": thresholds})
        return self._connection.call("create_suite", settings | content)

    def list(
        self,
        *,
        flow_id: str | None = None,
        agent_id: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Reply:
        """List one page of `suites`, with their `total`."""
        request = given(flow_id=flow_id, agent_id=agent_id, limit=limit, offset=offset)
        return self._connection.call("list_suites", request)

    def get(self, suite_id: str) -> Reply:
        return self._connection.call("get_suite", {"id": suite_id})

    def update(
        self,
        suite_id: str,
        *,
        name: str = _KEEP,
        description: str | None = _KEEP,
        graders: GraderList = _KEEP,
        thresholds: ThresholdList = _KEEP,
        is_default: bool = _KEEP,
        baseline_batch_execution_id: str | None = _KEEP,
        recorded_tool_mode: ToolMode = _KEEP,
        recorded_tool_unmatched_policy: UnmatchedPolicy = _KEEP,
    ) -> Reply:
        changes = _changes(
            name=name,
            description=description,
            graders=graders,
            thresholds=thresholds,
            is_default=is_default,
            baseline_batch_execution_id=baseline_batch_execution_id,
            recorded_tool_mode=recorded_tool_mode,
            recorded_tool_unmatched_policy=recorded_tool_unmatched_policy,
        )
        return self._connection.call("update_suite", {"id": suite_id} | changes)

    def delete(self, suite_id: str) -> Reply:
        """Delete a suite and its cases. Its past suite runs stay."""
        return self._connection.call("delete_suite", {"id": suite_id})

    def add_cases(self, suite_id: str, cases: Cases) -> Reply:
        """Add cases. A case's `expect` follows the suite's graders; `graders` replace them."""
        wires = wire_cases(cases)
        return self._connection.run(lambda backend: add_cases(backend, suite_id, wires))

    def update_case(
        self,
        suite_id: str,
        case_id: str,
        *,
        name: str = _KEEP,
        input: Mapping[str, Any] = _KEEP,
        expected: Json = _KEEP,
        graders: GraderList | None = _KEEP,
        enabled: bool = _KEEP,
        notes: str | None = _KEEP,
        known_failure: str | None = _KEEP,
    ) -> Reply:
        changes = _changes(
            name=name,
            input=input,
            expected=expected,
            graders=graders,
            enabled=enabled,
            notes=notes,
            known_failure=known_failure,
        )
        return self._connection.call("update_case", {"id": suite_id, "caseId": case_id} | changes)

    def delete_case(self, suite_id: str, case_id: str) -> Reply:
        return self._connection.call("delete_case", {"id": suite_id, "caseId": case_id})

    def run(
        self,
        suite_id: str,
        *,
        strict: bool = False,
        model_override: str | None = None,
        variant: str | None = None,
        mode: Literal["sync", "batch"] | None = None,
        wait: bool = False,
    ) -> Reply:
        """Run a suite and return its scores or, if queued and not `wait`, `mode` and `run_id`."""
        request = given(id=suite_id, model_override=model_override, variant=variant, mode=mode)
        request |= self._connection.policy(strict)

        async def run(backend: Backend) -> JsonObject:
            reply: JsonObject = await backend.call("run_suite", request | run_key())
            return await finished(backend, reply) if wait else reply

        return self._connection.run(run)

    def export(
        self,
        suite_id: str,
        path: str | PathLike[str],
        *,
        all: bool = False,
        archived: bool = False,
        overwrite: bool = False,
        allow_masked: bool = False,
    ) -> Reply:
        """Merges the cases written outside the repository into a JSON, JSON Lines or YAML file."""
        file = Path(path).expanduser().absolute()
        return self._connection.run(
            lambda backend: export_cases(
                backend,
                suite_id,
                file,
                every=all,
                archived=archived,
                overwrite=overwrite,
                allow_masked=allow_masked,
            )
        )

    def export_reviews(
        self,
        suite_id: str,
        path: str | PathLike[str],
        *,
        judge: str | Iterable[str] = (),
        overwrite: bool = False,
    ) -> Reply:
        """Merges the reviewed verdicts into a case file, as a calibration's cases.

        `judge` is a part of the criteria of the judge whose reviews are wanted, or several such.
        """
        file = Path(path).expanduser().absolute()
        wanted = [judge] if isinstance(judge, str) else list(judge)
        return self._connection.run(
            lambda backend: export_reviews(backend, suite_id, file, wanted, overwrite=overwrite)
        )

    def preview_capture(self, execution_id: str) -> Reply:
        """List a stored run's `actions`, each with the `fork_message_index` that grades it."""
        return self._connection.call("preview_capture", {"executionId": execution_id})

    def capture(
        self,
        suite_id: str,
        execution_id: str,
        *,
        fork_message_index: int | None = None,
        name: str | None = None,
        expected: Json = None,
        graders: GraderList | None = None,
        notes: str | None = None,
        mode: Literal["next_step", "continue", "input"] | None = None,
    ) -> Reply:
        """Saves a stored run as a `case`. `graders` replace the suite's, and decide the `mode`."""
        fields = wire_fields(
            {"name": name, "expected": expected, "graders": graders, "notes": notes}
        )
        point = given(id=suite_id, execution_id=execution_id, fork_message_index=fork_message_index)
        return self._connection.call("capture_case", point | fields | given(mode=mode))

    def archived(self, suite_id: str) -> Reply:
        """List the cases, written outside the repository, that an ensure replaced."""
        return self._connection.call("list_archived", {"id": suite_id})

    def get_coverage(
        self, suite_id: str, *, cached: bool = False, judge_model: str | None = None
    ) -> Reply:
        """Report which tools and instructions are exercised. `cached` never calls a model."""
        request = given(id=suite_id, cached=cached, judge_model=judge_model)
        return self._connection.call("get_coverage", request)

    def restore(self, suite_id: str, names: Iterable[str] | None = None) -> Reply:
        """Brings back the archived cases of these names, or all of them."""
        if names is not None:
            names = [names] if isinstance(names, str) else [*names]
        return self._connection.call("restore_cases", given(id=suite_id, names=names))

    def generate_cases(
        self,
        suite_id: str,
        *,
        count: int | None = None,
        hint: str | None = None,
        gap: Mapping[str, str] | None = None,
    ) -> Reply:
        """Generate `proposals`. A `gap` is `{"tool_name": ...}` or `{"instruction": ...}`."""
        if isinstance(gap, Mapping):
            gap = {camel_case(key): text for key, text in gap.items()}
        request = given(id=suite_id, count=count, hint=hint, gap=gap)
        return self._connection.call("generate_cases", request)

    def list_proposals(
        self,
        suite_id: str,
        *,
        status: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Reply:
        """List one page of `proposals`, oldest first, with their `total`."""
        request = given(id=suite_id, status=status, limit=limit, offset=offset)
        return self._connection.call("list_proposals", request)

    def accept_proposal(
        self, suite_id: str, proposal_id: str, *, case: Case | Mapping[str, Any] | None = None
    ) -> Reply:
        """Make a proposal a case. The fields of `case` replace the proposed ones."""
        edits = wire_cases([{} if case is None else case])

        async def accept(backend: Backend) -> Json:
            [body] = await with_saved_graders(backend, suite_id, edits)
            request = {"id": suite_id, "proposalId": proposal_id, "case": body}
            return await backend.call("accept_proposal", request)

        return self._connection.run(accept)

    def reject_proposal(self, suite_id: str, proposal_id: str) -> Reply:
        """Reject a proposal. It is kept, so that its input is not proposed again."""
        return self._connection.call("reject_proposal", {"id": suite_id, "proposalId": proposal_id})


def _changes(**arguments: object) -> JsonObject:
    return wire_fields({camel_case(k): v for k, v in arguments.items() if v is not _KEEP})
