"""Hash-first ensure: the definition is sent only when the backend does not have it."""

from evalgate.client.backend import Backend
from evalgate.definitions.suite import Suite
from evalgate.schema.jsonvalue import JsonObject
from evalgate.targets.base import TargetName


async def ensure_suite(
    backend: Backend, suite: Suite, *, dry_run: bool = False, external: bool | None = None
) -> JsonObject:
    """A target given as an object is `external`, unless the caller has just ensured it too."""
    definition, digest = suite.stored_form()
    if external is None:
        external = not isinstance(suite.target, TargetName)
    # The definition's name rather than the suite's, because it is masked.
    probe = {"name": definition["name"], "contentHash": digest, "external": external}
    if dry_run:
        probe["dryRun"] = True
    reply: JsonObject = await backend.call("ensure_suite", probe, trusted=True)
    if reply["result"] == "definitionRequired":
        reply = await backend.call("ensure_suite", probe | {"definition": definition}, trusted=True)
    return reply
