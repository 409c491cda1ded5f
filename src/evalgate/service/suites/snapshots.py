"""What a run needs of the saved suites and targets, as they are at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import find_suite, full_case, suite_graders
from evalgate.store import cases, targets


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


def suite_snapshot(connection: Connection, account: str, suite_id: str) -> Snapshot:
    """Atomic in a read transaction, or in a write one that holds `definitions_lock`."""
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
        edits.changes,
        {case.name for case in edits.authored},
    )


def saved_targets(
    connection: Connection, account: str, pins: Mapping[str, str] | None = None
) -> list[JsonObject]:
    """`pins` maps such as "flow:triage" to the hash of the version wanted, if it is saved."""
    listed = []
    for target in targets.all_targets(connection, account):
        pin = pins and pins.get(f"{target.type}:{target.name}")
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
