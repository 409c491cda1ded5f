"""`client.flows` and `client.agents`."""

from collections.abc import Mapping
from typing import Any

from evalgate.client.backend import Backend
from evalgate.client.targets import ensure_target
from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.deployable import held_agents
from evalgate.definitions.flow import flow_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.text import shorten
from evalgate.sdk.connection import Connection, given
from evalgate.sdk.reply import Reply
from evalgate.targets.base import Target


class Targets:
    def __init__(self, connection: Connection, kind: TargetType) -> None:
        self._connection = connection
        self._kind = kind

    def ensure(self, definition: Target | Mapping[str, Any], *, dry_run: bool = False) -> Reply:
        """Save a flow or agent. A flow brings its inline evals and the agents that it holds."""
        target = self._target(definition)

        async def save(backend: Backend) -> JsonObject:
            for agent in held_agents(target):
                await ensure_target(backend, agent, dry_run=dry_run)
            return await ensure_target(backend, target, dry_run=dry_run)

        reply = self._connection.run(save)
        if not dry_run:
            self._connection.ensured |= {
                (t.type, t.name): t for t in (*held_agents(target), target)
            }
        return reply

    def pull(self, name: str) -> Reply:
        """Fetch the saved definition, with its hash."""
        return self._connection.call(f"pull_{self._kind}", given(name=name))

    def _target(self, definition: object) -> Target:
        if isinstance(definition, Mapping):
            return (flow_from_wire if self._kind == "flow" else agent_from_wire)(definition)
        if isinstance(definition, Target) and definition.type == self._kind:
            return definition
        raise DefinitionError(
            f"client.{self._kind}s.ensure takes what define_{self._kind} returns, or its "
            f"definition as a dict; got {shorten(repr(definition))}"
        )
