"""The methods of `client.evals.suites` that generate and review cases."""

from collections.abc import Mapping
from typing import Any

from evalgate.client.backend import Backend
from evalgate.client.cases import wire_cases, with_saved_graders
from evalgate.definitions.case import Case
from evalgate.graders.base import camel_case
from evalgate.schema.jsonvalue import Json
from evalgate.sdk.connection import Connection, given
from evalgate.sdk.reply import Reply


class ProposalMethods:
    _connection: Connection

    def generate_cases(
        self,
        suite_id: str,
        *,
        count: int | None = None,
        hint: str | None = None,
        gap: Mapping[str, str] | None = None,
    ) -> Reply:
        """New `proposals`. A `gap` is `{"tool_name": ...}` or `{"instruction": ...}`."""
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
        """One page of `proposals`, oldest first, with their `total`."""
        request = given(id=suite_id, status=status, limit=limit, offset=offset)
        return self._connection.call("list_proposals", request)

    def accept_proposal(
        self, suite_id: str, proposal_id: str, *, case: Case | Mapping[str, Any] | None = None
    ) -> Reply:
        """Makes it a case. The fields of `case` replace the proposed ones."""
        edits = wire_cases([{} if case is None else case])

        async def accept(backend: Backend) -> Json:
            [body] = await with_saved_graders(backend, suite_id, edits)
            request = {"id": suite_id, "proposalId": proposal_id, "case": body}
            return await backend.call("accept_proposal", request)

        return self._connection.run(accept)

    def reject_proposal(self, suite_id: str, proposal_id: str) -> Reply:
        """It is kept, so that its input is not proposed again."""
        return self._connection.call("reject_proposal", {"id": suite_id, "proposalId": proposal_id})
