"""Operations on generated cases and their review queue."""

from evalgate.schema.operations.base import READ, WRITE, Operation

_SUITE = "/v1/eval/suites/{id}"
_PROPOSAL = f"{_SUITE}/proposals/{{proposalId}}"

OPERATIONS: dict[str, Operation] = {
    "generate_cases": Operation(
        "POST", f"{_SUITE}/generate-cases", "generating", "proposals.Generate", WRITE, 201
    ),
    "list_proposals": Operation(
        "GET", f"{_SUITE}/proposals", "proposals", "proposals.ListProposals", READ
    ),
    "get_proposal": Operation("GET", _PROPOSAL, "proposals", "proposals.ProposalId", READ),
    "accept_proposal": Operation(
        "POST", f"{_PROPOSAL}/accept", "proposals", "proposals.Accept", WRITE
    ),
    "reject_proposal": Operation(
        "POST", f"{_PROPOSAL}/reject", "proposals", "proposals.ProposalId", WRITE
    ),
}
