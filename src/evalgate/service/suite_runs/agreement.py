"""Counts how often people agreed with a suite's judges, as those judges are now."""

import functools
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.turns import flat_graders
from evalgate.graders.judging.identity import judge_identity
from evalgate.graders.judging.judge import judge
from evalgate.graders.parse import grader_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash, parse_json
from evalgate.service.suites.saved import full_case, suite_graders
from evalgate.store import cases, reviews, suite_runs
from evalgate.store.reviews import Reviewed
from evalgate.store.suites import SuiteRow


class JudgeAgreement(TypedDict):
    agree: int
    total: int


def judge_agreement(connection: Connection, suite: SuiteRow) -> JudgeAgreement:
    """Count the reviews of today's criteria, judged by the model that last judged by them."""
    reviewed = reviews.reviews_of_suite(connection, suite.account, suite.id)
    if not reviewed:
        return {"agree": 0, "total": 0}
    current = _CurrentJudges(connection, suite)
    found = [(review, grader) for review in reviewed if (grader := current.of(review)) is not None]
    models = _latest_models(connection, suite, {judge_identity(grader) for _, grader in found})
    counted = [
        review.verdict
        for review, grader in found
        # A verdict that needed no model would be the same under any.
        if (model := review.outcome.model) is None
        or model in models.get(judge_identity(grader), [model])
    ]
    return {"agree": counted.count("agree"), "total": len(counted)}


class _CurrentJudges:
    """The judges of a saved suite and its enabled cases."""

    def __init__(self, connection: Connection, suite: SuiteRow) -> None:
        self._connection, self._suite = connection, suite
        shared = suite_graders(suite)
        rows = cases.all_cases(connection, suite.id)
        self._cases = {row.name: full_case(row, shared) for row in rows if row.enabled}
        wires = [*shared, *(wire for case in self._cases.values() for wire in flat_graders(case))]
        read = (_as_judge(wire) for wire in wires)
        self._judges = {judge_identity(grader): grader for grader in read if grader is not None}
        self._fingerprints: dict[str, dict[str, str]] = {}

    def of(self, review: Reviewed) -> judge | None:
        """Find the judge that gave a reviewed verdict, unless it has changed or gone since."""
        outcome = review.outcome
        grader = self._judges.get(judge_identity(outcome))
        if grader is not None or outcome.criteria_hash:
            return grader
        # An outcome of an earlier release, or of another client, may not spell out its criteria.
        case = self._cases.get(review.case)
        wires = flat_graders(case) if case else []
        if case and outcome.grader_index < len(wires) and self._is_unchanged(review, case):
            return _as_judge(wires[outcome.grader_index])
        return None

    def _is_unchanged(self, review: Reviewed, case: JsonObject) -> bool:
        run_id, suite = review.suite_run_id, self._suite
        if run_id not in self._fingerprints:
            selected = suite_runs.selected_cases(self._connection, run_id)
            self._fingerprints[run_id] = {each["name"]: each["fingerprint"] for each in selected}
        if then := self._fingerprints[run_id].get(review.case):
            return then == content_hash(
                {k: v for k, v in case.items() if k not in ("name", "tags", "knownFailure")}
            )
        ran = suite_runs.suite_run_by_id(self._connection, suite.account, run_id)
        is_as_ensured = suite.content_hash is not None and not suite.cases_touched
        return is_as_ensured and ran is not None and ran.content_hash == suite.content_hash


def _as_judge(wire: JsonObject) -> judge | None:
    return _read_judge(canonical(wire)) if wire.get("kind") == judge.kind else None


@functools.lru_cache(maxsize=256)
def _read_judge(text: str) -> judge | None:
    with suppress(DefinitionError):
        if isinstance(grader := grader_from_wire(parse_json(text)), judge):
            return grader
    return None


def _latest_models(
    connection: Connection, suite: SuiteRow, wanted: Collection[str]
) -> dict[str, set[str]]:
    """Find each judge's models in the last suite run in which one gave its verdict.

    A store cannot know the next run's --judge-model or keys, so the last run stands for them.
    """
    latest: dict[str, set[str]] = {}
    for outcomes in reviews.verdicts_by_run(connection, suite.account, suite.id) if wanted else ():
        used = defaultdict(set)
        for outcome in outcomes:
            if outcome.model and (identity := judge_identity(outcome)) in wanted:
                used[identity].add(outcome.model)
        latest = used | latest
        if len(latest) == len(wanted):
            break
    return latest
