"""Reads what a suite run needs of the saved suites and targets."""

from collections.abc import Mapping

from typing_extensions import TypedDict

from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Caller, Service
from evalgate.service.suites.drift import edits_of, is_mocked, mocked_tools
from evalgate.service.suites.plain_requests import ListTargets
from evalgate.service.suites.saved import find_suite, full_case, suite_graders
from evalgate.store import cases, targets
from evalgate.store.sql import AnyConnection


@dataclass(frozen=True)
class Snapshot:
    # None if it was never ensured, or its graders or replay settings were edited since.
    content_hash: str | None
    external: bool
    target_id: str
    # With the enabled cases, each with its full `expect`. Either list may be empty.
    definition: JsonObject
    case_ids: dict[str, str]
    drift: list[JsonObject]
    # The names of the cases that were written by id.
    authored: set[str]
    # Whether those of them that have no mocks are replays too.
    is_mocked: bool = False
    # The tools that they may not run for real, where the policy would let them.
    mocked_tools: frozenset[str] = frozenset()


def suite_snapshot(connection: AnyConnection, account: str, suite_id: str) -> Snapshot:
    """Read a suite. It is atomic in a read transaction, or under `definitions_lock`."""
    suite = find_suite(connection, account, suite_id)
    shared = suite_graders(suite)
    enabled = [case for case in cases.all_cases(connection, suite.id) if case.enabled]
    edits = edits_of(connection, suite)
    return Snapshot(
        suite.content_hash,
        suite.external,
        suite.target_id,
        suite.definition | {"cases": [full_case(case, shared) for case in enabled]},
        {case.name: case.id for case in enabled},
        [dict(change) for change in edits.changes],
        {case.name for case in edits.authored},
        bool(edits.authored) and is_mocked(connection, suite),
        mocked_tools(connection, suite) if edits.authored else frozenset(),
    )


class SavedTarget(TypedDict):
    type: str
    id: str
    name: str
    contentHash: str | None
    definition: JsonObject | None


class SavedTargets(TypedDict):
    targets: list[SavedTarget]


def list_targets(service: Service, caller: Caller, request: ListTargets) -> SavedTargets:
    with service.store.read_plain() as connection:
        return {"targets": saved_targets(connection, caller.account)}


def saved_targets(
    connection: AnyConnection, account: str, pins: Mapping[str, str] | None = None
) -> list[SavedTarget]:
    """List the targets. `pins` maps such as "flow:triage" to the hash of the version wanted."""
    listed: list[SavedTarget] = []
    for target in targets.all_targets(connection, account):
        pin = (pins or {}).get(f"{target.type}:{target.name}")
        version = (pin and targets.version_by_hash(connection, target.id, pin)) or target
        listed.append(
            {
                "type": target.type,
                "id": target.id,
                "name": target.name,
                "contentHash": version.content_hash,
                "definition": version.definition,
            }
        )
    return listed
