"""Hash-first ensure: the definition is sent only when the backend does not have it."""

from typing import Protocol

from evalgate.client.backend import Backend
from evalgate.schema.jsonvalue import JsonObject


class Storable(Protocol):
    def stored_form(self) -> tuple[JsonObject, str]:
        """The masked definition, and its hash."""


async def ensure_suite(backend: Backend, suite: Storable, *, dry_run: bool = False) -> JsonObject:
    definition, digest = suite.stored_form()
    # The definition's name rather than the suite's, because it is masked.
    name = definition["name"]
    reply = await backend.ensure_suite(name, digest, dry_run=dry_run)
    if reply["result"] == "definitionRequired":
        reply = await backend.ensure_suite(name, digest, definition, dry_run=dry_run)
    return reply
