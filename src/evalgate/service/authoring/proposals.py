"""Lists, accepts and rejects proposals. Each is resolved once, and its text never changes."""

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.fields import inside
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote
from evalgate.service.authoring.requests import Accept, ListProposals, ProposalId
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.cases import append, free_name
from evalgate.service.suites.requests import EditedCase, OffsetPage
from evalgate.service.suites.saved import SavedCase, case_reply, invalid, open_suite, suite_graders
from evalgate.service.suites.validation import check_gradable, check_runnable, edited
from evalgate.store import authoring as proposals
from evalgate.store.authoring import ProposalRow
from evalgate.store.cases import Draft
from evalgate.store.suites import SuiteRow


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
    return {"proposals": [proposal_reply(row) for row in rows], **request.page(len(rows), total)}


def get_proposal(service: Service, caller: Caller, request: ProposalId) -> Proposal:
    with open_suite(service, caller, request.id) as (connection, suite):
        return proposal_reply(_find_proposal(connection, suite, request.proposal_id))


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
        if not draft.definition["expect"] and not (draft.inherits and shared):
            raise invalid("case.graders", "a case with no grader never passes; give it one")
        check_runnable(service, connection, suite, [draft], "case")
        [case] = append(connection, suite.id, [draft])
        resolved = proposals.resolve(connection, proposal.id, status, _reviewer(caller), case.id)
    return {"proposal": proposal_reply(resolved), "case": case_reply(case, suite)}


def reject_proposal(service: Service, caller: Caller, request: ProposalId) -> ResolvedProposal:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        proposal = _unresolved(connection, suite, request.proposal_id)
        resolved = proposals.resolve(connection, proposal.id, "rejected", _reviewer(caller))
    return {"proposal": proposal_reply(resolved)}


def proposal_reply(proposal: ProposalRow) -> Proposal:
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
