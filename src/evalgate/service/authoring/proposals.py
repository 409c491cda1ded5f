"""The review queue. A proposal is resolved once, and what the model wrote is never changed."""

from typing import Any

from sqlalchemy import Connection, Row

from evalgate.definitions.fields import inside
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.cases import append, free_name
from evalgate.service.suites.saved import (
    case_reply,
    definitions_lock,
    find_suite,
    invalid,
    suite_graders,
)
from evalgate.service.suites.validation import check_gradable, check_runnable, edited
from evalgate.store import authoring as proposals
from evalgate.store.cases import Draft

_PAGE = 50


def list_proposals(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    limit, offset = request.get("limit") or _PAGE, request.get("offset") or 0
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        status = request.get("status")
        rows, total = proposals.page_of_proposals(connection, suite.id, status, limit, offset)
    page = {"count": len(rows), "total": total, "limit": limit, "offset": offset}
    return {"proposals": [proposal_reply(row) for row in rows]} | page


def get_proposal(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        return proposal_reply(_find_proposal(connection, suite, request["proposalId"]))


def accept_proposal(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    edits = request.get("case") or {}
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        proposal = _waiting(connection, suite, request["proposalId"])
        name, shared = proposal.proposed_case["name"], suite_graders(suite)
        fields = dict(edits)
        # A name that the reviewer chose is theirs to change; the model's is only a suggestion.
        if fields.get("name") in (None, name):
            fields["name"] = free_name(connection, suite.id, name)
        with inside("case"):
            # Coverage reads the notes to see that the gap is closed.
            gap = proposal.source_refs.get("instruction")
            draft = edited(as_draft(proposal.proposed_case, proposal.graders, gap), fields)
        check_gradable([draft], shared, "case.expected")
        if not draft.definition["expect"] and not (draft.inherits and shared):
            raise invalid("case.graders", "a case with no grader never passes; give it one")
        check_runnable(service, connection, suite, [draft], "case")
        [case] = append(connection, suite.id, [draft])
        status = "edited_accepted" if edits else "accepted"
        resolved = proposals.resolve(connection, proposal.id, status, _reviewer(caller), case.id)
    return {"proposal": proposal_reply(resolved), "case": case_reply(case, shared)}


def reject_proposal(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        proposal = _waiting(connection, suite, request["proposalId"])
        resolved = proposals.resolve(connection, proposal.id, "rejected", _reviewer(caller))
    return {"proposal": proposal_reply(resolved)}


def as_draft(case: JsonObject, graders: list[JsonObject], notes: str | None = None) -> Draft:
    """The suggested graders follow the suite's."""
    definition = case | {"expect": graders}
    return Draft(definition, inherits=True, enabled=True, origin="generated", notes=notes)


def proposal_reply(proposal: Row[Any]) -> JsonObject:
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
        "resolvedAt": proposal.resolved_at and timestamp(proposal.resolved_at),
        "resolvedBy": proposal.resolved_by,
    }


def _find_proposal(connection: Connection, suite: Row[Any], proposal_id: str) -> Row[Any]:
    proposal = proposals.proposal_by_id(connection, suite.id, proposal_id)
    if proposal is None:
        raise NotFound(
            f"the suite {quote(suite.name)} has no proposal with the id {quote(proposal_id)}. "
            "`evalgate suites proposals` shows the ids."
        )
    return proposal


def _waiting(connection: Connection, suite: Row[Any], proposal_id: str) -> Row[Any]:
    proposal = _find_proposal(connection, suite, proposal_id)
    if proposal.status != "proposed":
        outcome = "rejected" if proposal.status == "rejected" else "accepted"
        raise Conflict(f"the proposal {proposal.id} is already {outcome}", "PROPOSAL_RESOLVED")
    return proposal


def _reviewer(caller: Caller) -> str:
    return caller.key_id or "local"
