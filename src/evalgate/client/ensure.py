"""Ensures a suite, sending its definition only if the backend lacks it."""

from contextlib import suppress

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.parameters import parameters_of
from evalgate.definitions.suite import Suite
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.suites.plain_requests import EnsureSuite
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
    request = EnsureSuite(definition["name"], digest, external=external)
    request.added_cases = "archive" if replace_all else "keep"
    request.dry_run, request.detail = dry_run or None, detail or None
    if catalog is not None or isinstance(suite.target, Target):
        request.parameters = parameters_of(suite, _target(suite, catalog))
    reply: JsonObject = await backend.call("ensure_suite", request)
    if reply["result"] == "definitionRequired":
        request.definition = definition
        reply = await backend.call("ensure_suite", request)
    return reply


def _target(suite: Suite, catalog: Catalog | None) -> Target | TargetName | None:
    if catalog is not None and isinstance(suite.target, TargetName):
        # A name that is ambiguous is reported when the suite is run.
        with suppress(ConfigError):
            return catalog.find_target(suite.target)
    return suite.target
