"""Has a model propose cases, which are each resolved once, and judges, which are not stored."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.fields import inside
from evalgate.definitions.turns import flat_graders
from evalgate.graders.judging.asking import ask, default_judges
from evalgate.graders.judging.decompose import decompose
from evalgate.llm.gateway import Models
from evalgate.schema.errors import DefinitionError, EvalgateError, ExitCode, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, ModelFailed, NotFound, Refusal
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.authoring.candidates import (
    Brief,
    Candidate,
    Cell,
    cells,
    draft_question,
    input_key,
    read_candidate,
    review_question,
)
from evalgate.service.authoring.inventory import target_outline
from evalgate.service.authoring.requests import (
    Accept,
    Decompose,
    Generate,
    ListProposals,
    ProposalId,
)
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.cases import append, check_gradable, check_runnable, edited, free_name
from evalgate.service.suites.drift import is_mocked
from evalgate.service.suites.requests import EditedCase, OffsetPage
from evalgate.service.suites.saved import SavedCase, case_reply, invalid, open_suite, suite_graders
from evalgate.service.suites.targets import target_from_wire
from evalgate.store import authoring as proposals
from evalgate.store import cases
from evalgate.store.authoring import ProposalRow
from evalgate.store.cases import Draft
from evalgate.store.suites import SuiteRow
from evalgate.store.values import new_id

_DAILY_CAP = 50
_SECONDS_A_DAY = 86_400
_DEFAULT_COUNT, _DEFAULT_GAP_COUNT = 8, 3
_CASES_A_QUESTION = 10
_EXAMPLES = 8
_TIMEOUT_SECONDS = 300


class Proposal(TypedDict):
    id: str
    suiteId: str
    status: str
    source: str
    sourceRefs: dict[str, str]
    rationale: str
    proposedCase: JsonObject
    suggestedGraders: list[JsonObject]
    acceptedCaseId: str | None
    createdAt: str
    resolvedAt: str | None
    resolvedBy: str | None


class ProposalPage(OffsetPage):
    proposals: list[Proposal]


class ResolvedProposal(TypedDict):
    proposal: Proposal


class AcceptedProposal(ResolvedProposal):
    case: SavedCase


def list_proposals(service: Service, caller: Caller, request: ListProposals) -> ProposalPage:
    with open_suite(service, caller, request.id) as (connection, suite):
        rows, total = proposals.page_of_proposals(
            connection, suite.id, request.status, *request.window
        )
    return {"proposals": [_reply(row) for row in rows], **request.page(len(rows), total)}


def get_proposal(service: Service, caller: Caller, request: ProposalId) -> Proposal:
    with open_suite(service, caller, request.id) as (connection, suite):
        return _reply(_find_proposal(connection, suite, request.proposal_id))


def accept_proposal(service: Service, caller: Caller, request: Accept) -> AcceptedProposal:
    edits = request.case or EditedCase.model_construct()
    status = "edited_accepted" if edits.model_fields_set else "accepted"
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        proposal = _unresolved(connection, suite, request.proposal_id)
        name, shared = proposal.proposed_case["name"], suite_graders(suite)
        # A name that the reviewer chose is theirs to change; the model's is only a suggestion.
        if edits.name in (None, name):
            edits = edits.model_copy(update={"name": free_name(connection, suite.id, name)})
        with inside("case"):
            # Coverage reads the notes to see that the gap is closed.
            gap = proposal.source_refs.get("instruction")
            definition = proposal.proposed_case | {"expect": proposal.graders}
            draft = edited(Draft(definition, origin="generated", notes=gap), edits)
        check_gradable([draft], shared, "case.expected")
        if not flat_graders(draft.definition) and not (draft.inherits and shared):
            raise invalid("case.graders", "a case with no grader never passes; give it one")
        check_runnable(service, connection, suite, [draft], "case")
        [case] = append(connection, suite.id, [draft])
        resolved = proposals.resolve(connection, proposal.id, status, _reviewer(caller), case.id)
    return {"proposal": _reply(resolved), "case": case_reply(case, suite)}


def reject_proposal(service: Service, caller: Caller, request: ProposalId) -> ResolvedProposal:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        proposal = _unresolved(connection, suite, request.proposal_id)
        resolved = proposals.resolve(connection, proposal.id, "rejected", _reviewer(caller))
    return {"proposal": _reply(resolved)}


def _reply(proposal: ProposalRow) -> Proposal:
    return {
        "id": proposal.id,
        "suiteId": proposal.suite_id,
        "status": proposal.status,
        "source": proposal.source,
        "sourceRefs": proposal.source_refs,
        "rationale": proposal.rationale,
        "proposedCase": proposal.proposed_case,
        "suggestedGraders": proposal.graders,
        "acceptedCaseId": proposal.accepted_case_id,
        "createdAt": timestamp(proposal.created_at),
        "resolvedAt": timestamp(proposal.resolved_at) if proposal.resolved_at else None,
        "resolvedBy": proposal.resolved_by,
    }


def _find_proposal(connection: Connection, suite: SuiteRow, proposal_id: str) -> ProposalRow:
    proposal = proposals.proposal_by_id(connection, suite.id, proposal_id)
    if proposal is None:
        raise NotFound(
            f"the suite {quote(suite.name)} has no proposal with the id {quote(proposal_id)}. "
            "`evalgate suites proposals` shows the ids."
        )
    return proposal


def _unresolved(connection: Connection, suite: SuiteRow, proposal_id: str) -> ProposalRow:
    proposal = _find_proposal(connection, suite, proposal_id)
    if proposal.status != "proposed":
        outcome = "rejected" if proposal.status == "rejected" else "accepted"
        raise Conflict(f"the proposal {proposal.id} is already {outcome}", "PROPOSAL_RESOLVED")
    return proposal


def _reviewer(caller: Caller) -> str:
    return caller.key_id or "local"


class GeneratedProposals(TypedDict):
    proposals: list[Proposal]
    model: str
    generatedCount: int
    droppedCount: int
    duplicateCount: int
    overLimitCount: int


class _Plan(NamedTuple):
    suite_id: str
    brief: Brief
    first_cell: int
    # What was asked for, and how much of it the cap has room for.
    wanted: int
    allowed: int


class _Batch(NamedTuple):
    model: str
    valid: list[Candidate]


async def generate_cases(service: Service, caller: Caller, request: Generate) -> GeneratedProposals:
    """Generate proposals for a suite, within its daily cap and the key's."""
    plan = await asyncio.to_thread(_plan, service, caller, request)
    options = service.session.options
    try:
        judges = default_judges(service.session.models, options.judge_model, options.judge_models)
    except EvalgateError as error:
        raise _refusal(error) from None
    async with quota.counted(service.store, caller, new_id("slot")):
        batches = await _draft_all(service.session.models, judges, plan)
        return await asyncio.to_thread(_save, service, caller, plan, batches)


def _plan(service: Service, caller: Caller, request: Generate) -> _Plan:
    gap = request.gap.model_dump(by_alias=True, exclude_none=True) if request.gap else {}
    with open_suite(service, caller, request.id) as (connection, suite):
        outline = target_outline(service, connection, suite)
        mocked = is_mocked(connection, suite)
        room = room_for_proposals(connection, suite.id)
        first_cell = proposals.matrix_cursor(connection, suite.id)
        known = [case.definition for case in cases.all_cases(connection, suite.id)[:_EXAMPLES]]
        latest = max(proposals.count_since(connection, suite.id, 0) - _EXAMPLES, 0)
        earlier, _ = proposals.page_of_proposals(connection, suite.id, None, _EXAMPLES, latest)
    target = target_from_wire(outline.type, outline.definition)
    examples = [case.get("input", {}) for case in known + [row.proposed_case for row in earlier]]
    serves_mocks = suite.definition.get("recordedToolMode") == "continue"
    hint = request.hint or ""
    brief = Brief(outline, target, suite_graders(suite), examples, hint, gap, mocked, serves_mocks)
    if (tool := gap.get("toolName")) and tool not in brief.tool_names:
        nearest = suggestion(tool, brief.tool_names)
        raise invalid("gap.toolName", f"{quote(outline.name)} has no tool {quote(tool)}. {nearest}")
    wanted = request.count or (_DEFAULT_GAP_COUNT if gap else _DEFAULT_COUNT)
    return _Plan(suite.id, brief, first_cell, wanted, min(wanted, room))


async def _draft_all(models: Models, judges: Sequence[str], plan: _Plan) -> list[_Batch]:
    assigned = cells(plan.first_cell, plan.allowed)
    tasks = [
        asyncio.create_task(
            _draft(models, judges, plan.brief, assigned[start : start + _CASES_A_QUESTION])
        )
        for start in range(0, len(assigned), _CASES_A_QUESTION)
    ]
    try:
        return await asyncio.gather(*tasks)
    except EvalgateError as error:
        raise _refusal(error) from None
    finally:
        for task in tasks:
            task.cancel()


async def _draft(
    models: Models, judges: Sequence[str], brief: Brief, assigned: list[Cell]
) -> _Batch:
    question = draft_question(brief, assigned)
    drafts, model = await ask(models, judges, question, timeout=_TIMEOUT_SECONDS)
    read = (read_candidate(brief, *pair) for pair in zip(assigned, drafts, strict=True))
    candidates = [candidate for candidate in read if candidate]
    if not candidates:
        return _Batch(model, [])
    # Those that came before the author have just failed to answer.
    reviewers = judges[judges.index(model) :]
    review = review_question(brief, candidates)
    gradeable, _ = await ask(models, reviewers, review, timeout=_TIMEOUT_SECONDS)
    return _Batch(model, [each for each, kept in zip(candidates, gradeable, strict=True) if kept])


def _save(
    service: Service, caller: Caller, plan: _Plan, batches: list[_Batch]
) -> GeneratedProposals:
    valid = [candidate for batch in batches for candidate in batch.valid]
    with open_suite(service, caller, plan.suite_id, write=True) as (connection, suite):
        # Asked again under the lock: other calls may have stored theirs while the model wrote.
        room = room_for_proposals(connection, suite.id)
        seen = proposals.input_keys(connection, suite.id)
        seen.update(input_key(case.definition) for case in cases.all_cases(connection, suite.id))
        fresh = []
        for candidate in valid:
            if (key := input_key(candidate.case)) not in seen:
                seen.add(key)
                fresh.append(_row(candidate, plan.brief.gap) | {"input_key": key})
        rows = proposals.insert_proposals(connection, suite.id, fresh[:room])
        proposals.move_matrix_cursor(connection, suite.id, plan.first_cell + plan.allowed)
    return {
        "proposals": [_reply(row) for row in rows],
        "model": batches[0].model,
        "generatedCount": plan.allowed,
        "droppedCount": plan.allowed - len(valid),
        "duplicateCount": len(valid) - len(fresh),
        "overLimitCount": plan.wanted - plan.allowed + len(fresh) - len(rows),
    }


def _row(candidate: Candidate, gap: dict[str, str]) -> JsonObject:
    category, persona = candidate.cell
    return {
        "source": "coverage_gap" if gap else "definition",
        "source_refs": {"category": category, "persona": persona} | mask_json(gap),
        "rationale": candidate.rationale or f"Covers {category} for a {persona}.",
        "graders": candidate.graders,
        "proposed_case": candidate.case,
    }


def room_for_proposals(connection: Connection, suite_id: str) -> int:
    """Count the proposals that the suite may still take today. Raise LimitReached for none."""
    room = _DAILY_CAP - proposals.count_since(connection, suite_id, time.time() - _SECONDS_A_DAY)
    if room <= 0:
        raise LimitReached(
            f"the suite has had its limit of {_DAILY_CAP} new proposals in the last 24 hours. "
            "Try again once the oldest of them is a day old.",
            "PROPOSAL_LIMIT_REACHED",
        )
    return room


def _refusal(error: EvalgateError, prefix: str = "no cases were generated: ") -> Refusal:
    refusal = Invalid if error.exit_code == ExitCode.MISCONFIGURED else ModelFailed
    return refusal(prefix + mask(str(error)))


class SubCheck(TypedDict):
    criteria: str


class Decomposition(TypedDict):
    model: str
    subChecks: list[SubCheck]


async def decompose_criteria(service: Service, caller: Caller, request: Decompose) -> Decomposition:
    """Propose focused judges for a criterion."""
    first = request.judge_model or service.session.options.judge_model
    try:
        candidates = default_judges(
            service.session.models, first, service.session.options.judge_models
        )
        found = await decompose(service.session.models, candidates, request.criteria)
        return {"model": found["model"], "subChecks": found["subChecks"]}
    except DefinitionError:
        raise
    except EvalgateError as error:
        raise _refusal(error, prefix="") from None
