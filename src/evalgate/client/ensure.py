"""Hash-first ensure: the definition is sent only when the backend does not have it."""

from contextlib import suppress

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.parameters import parameters_of
from evalgate.definitions.suite import Suite
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.targets.base import Target, TargetName


async def ensure_suite(
    backend: Backend,
    suite: Suite,
    catalog: Catalog | None = None,
    *,
    dry_run: bool = False,
    external: bool | None = None,
    replace_all: bool = False,
    detail: bool = False,
) -> JsonObject:
    """Make the saved suite match. The cases that were added to it stay, unless `replace_all`.

    A target given as an object is `external`, unless the caller has just ensured it too.
    `catalog` may hold a target that is given by name. `detail` asks for the drift and added cases.
    """
    definition, digest = suite.stored_form()
    if external is None:
        external = not isinstance(suite.target, TargetName)
    # The definition's name rather than the suite's, because it is masked.
    probe = {"name": definition["name"], "contentHash": digest, "external": external}
    probe["addedCases"] = "archive" if replace_all else "keep"
    if catalog is not None or isinstance(suite.target, Target):
        probe["parameters"] = parameters_of(suite, _target(suite, catalog))
    probe |= {key: True for key, asked in (("dryRun", dry_run), ("detail", detail)) if asked}
    reply: JsonObject = await backend.call("ensure_suite", probe, trusted=True)
    if reply["result"] == "definitionRequired":
        reply = await backend.call("ensure_suite", probe | {"definition": definition}, trusted=True)
    return reply


def _target(suite: Suite, catalog: Catalog | None) -> Target | TargetName | None:
    if catalog is not None and isinstance(suite.target, TargetName):
        # A name that is ambiguous is reported when the suite is run.
        with suppress(ConfigError):
            return catalog.find_target(suite.target)
    return suite.target
