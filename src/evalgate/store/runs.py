"""Queries runs, with their journals and outcomes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from evalgate.gate.cases import attempt_status
from evalgate.gate.policy import Policy
from evalgate.schema.codec import encode, outcome_record, restore, run_record
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Step, ToolCall, Usage
from evalgate.store.plain_tables import outcomes, runs, steps
from evalgate.store.plain_tables import scores as score_table
from evalgate.store.scores import StoredScore, add_scores, new_score
from evalgate.store.sql import AnyConnection, execute, one_of, scalar
from evalgate.store.suite_runs import SuiteRun
from evalgate.store.values import Dumped, dump_json, load_json, name_key, new_id

T = TypeVar("T")

QUEUED = "queued"
RUNNING = "running"
SUCCEEDED = "succeeded"
FAILED = "failed"
CANCELLED = "cancelled"
UNFINISHED = (QUEUED, RUNNING)
# The trigger kind of a run that was made from a production trace.
TRACE = "trace"

# The keys of a record that are in the column `summary`. Those in neither set are in `detail`.
_SUMMARY = frozenset(encode(RunResult())) - {"outcomes"}
_SUMMARY |= {"nextStepToolCalls", "replayedCalls", "misconfigured", "values", "path", "rerun"}
_SUMMARY |= {"regraded", "dialogue", "simulatorModel", "simulatorTokens", "simulatorCostUsd"}
_STORED_APART = frozenset(("steps", "toolCalls", "outcomes", "id", "app", "scores"))
# Past this many, naming the cases is no quicker than reading them all.
_MOST_NAMED = 5000
# The metric whose model is no judge.
_EMBEDS = "similarity"

_OF_SUITE_RUN = "suite_run_id = ?"


class _Chosen(NamedTuple):
    """A condition on runs, with its values."""

    where: str
    values: list[str]


def stored_repeats(
    connection: AnyConnection, suite_run_id: str, cases: Collection[str]
) -> set[tuple[str, int]]:
    """Find the case and repeat of each stored run of these cases."""
    names = {name_key(name): name for name in cases}
    where = f"{_OF_SUITE_RUN} AND case_key IN {one_of(names)}"
    rows = runs.select(connection, ("case_key", "repeat"), where, suite_run_id, *names)
    return {(names[key], repeat) for key, repeat in rows}


def insert_runs(connection: AnyConnection, suite_run: SuiteRun, results: list[RunResult]) -> None:
    """Store results, each with its detail, as finished shadow runs."""
    shared = {
        "account": suite_run.account,
        "target_name": suite_run.target_name,
        "name_key": name_key(suite_run.target_name),
        "suite_run_id": suite_run.id,
        "trigger_kind": "eval",
        "shadow": True,
        "depth": 0,
        "attempt": 1,
        "origin": Dumped("{}"),
    }
    run_rows: list[JsonObject] = []
    span_rows: list[JsonObject] = []
    outcome_rows: list[JsonObject] = []
    value_rows: list[JsonObject] = []
    scores: list[StoredScore] = []
    dumped = _DumpedOutcomes()
    now, policy = time.time(), Policy(suite_run.strict, suite_run.require_verdicts)
    for run_id, result in zip(_free_ids(connection, results), results, strict=True):
        record = run_record(result, outcomes=[])
        run_rows.append(row := shared | run_row(run_id, result, record))
        row["verdict"] = attempt_status(result, policy)
        # Deferred scorers have heard of the original, and would only spend again.
        is_copy = result.regraded or (
            result.id != run_id and bool(result.id) and _is_copy(connection, suite_run, result)
        )
        # Only misses are rerun, so a rerun's scores would skew every mean.
        row["unannounced_since"] = None if is_copy or result.rerun else now
        if record["steps"] or record["toolCalls"]:
            span_rows += step_rows(run_id, record)
        outcome_rows += [
            {"run_id": run_id, "grader_index": each.grader_index, "detail": dumped.of(each)}
            for each in result.outcomes
        ]
        if result.rerun:
            continue
        value_rows += _value_rows(suite_run.account, run_id, result)
        for score in result.detail.scores if result.detail else ():
            if score.run_id is None or score.run_id == result.id:
                scores.append(new_score(run_id, score))
            else:
                scores.append(new_score(score.run_id, score, scorer=suite_run.target_name))
    for table, rows in ((runs, run_rows), (steps, span_rows), (outcomes, outcome_rows)):
        table.insert(connection, rows)
    score_table.insert(connection, value_rows)
    if scores:
        known = own_run_ids(connection, suite_run.account, {score.run_id for score in scores})
        kept = [score for score in scores if score.run_id in known]
        add_scores(connection, suite_run.account, kept, once=True)


def _is_copy(connection: AnyConnection, suite_run: SuiteRun, result: RunResult) -> bool:
    return bool(own_run_ids(connection, suite_run.account, {result.id}))


def own_run_ids(connection: AnyConnection, account: str, ids: set[str]) -> set[str]:
    wanted = [*filter(_is_id, ids)]
    rows = runs.select(connection, ("id", "account"), f"id IN {one_of(wanted)}", *wanted)
    return {run_id for run_id, owner in rows if owner == account}


def record_columns(record: JsonObject) -> JsonObject:
    """Split a run's JSON record into the columns `summary` and `detail`."""
    summary, detail = {}, {}
    for key, value in record.items():
        if key in _SUMMARY:
            summary[key] = value
        elif key not in _STORED_APART:
            detail[key] = value
    return {"summary": summary, "detail": detail}


def mark_undecided(
    connection: AnyConnection, suite_run_id: str, reason: str, *, replace: bool = True
) -> None:
    """Leave a suite run's runs undecided. Without `replace`, one that is keeps its own reason."""
    stored = runs.select(connection, ("id", "summary"), _OF_SUITE_RUN, suite_run_id)
    chosen = (each for each in stored if replace or not each[1].get("undecided"))
    amended = [{"id": id_, "summary": summary | {"undecided": reason}} for id_, summary in chosen]
    runs.update_by_id(connection, amended)


def set_verdicts(connection: AnyConnection, verdicts: dict[str, str]) -> None:
    """Store the verdicts of runs, which are given by id."""
    runs.update_by_id(connection, [{"id": id_, "verdict": each} for id_, each in verdicts.items()])


def count_finished_cases(connection: AnyConnection, suite_run_id: str, repeats: int) -> int:
    query = f"""
        SELECT count(*) FROM (
            SELECT case_key FROM runs WHERE {_OF_SUITE_RUN} GROUP BY case_key HAVING count(*) >= ?
        ) AS finished
    """
    return int(scalar(connection, query, suite_run_id, repeats))


def count_runs(connection: AnyConnection, suite_run_id: str) -> int:
    return runs.count(connection, _OF_SUITE_RUN, suite_run_id)


def run_ids(connection: AnyConnection, suite_run_id: str) -> list[str]:
    query = f"SELECT id FROM runs WHERE {_OF_SUITE_RUN}"
    return sorted([row[0] for row in execute(connection, query, suite_run_id)])


def by_case(results: Iterable[RunResult]) -> defaultdict[str, list[RunResult]]:
    """Arrange runs as `run_results` gives them."""
    found = defaultdict(list)
    for result in sorted(results, key=attrgetter("rerun", "repeat")):
        found[result.case].append(result)
    return found


def run_results(
    connection: AnyConnection, suite_run_id: str, cases: Collection[str] | None = None
) -> defaultdict[str, list[RunResult]]:
    """Read runs without their details, by case and in the order of their repeats.

    Reruns come last. Given `cases`, the runs of other cases may be left out.
    """
    chosen, found = _of_cases(suite_run_id, cases), defaultdict(list)
    graded = _outcomes(connection, chosen, _outcome)
    for run_id, summary in _summaries(connection, chosen):
        result = restore(RunResult, summary)
        result.id, result.outcomes = run_id, graded[run_id]
        found[result.case].append(result)
    return found


def run_records(
    connection: AnyConnection, suite_run_id: str, case: str | None = None, *, whole: bool = False
) -> defaultdict[str, list[JsonObject]]:
    """Read runs as `run_results` does, but left in JSON, for a reply to pass on."""
    chosen = _of_cases(suite_run_id, None if case is None else [case])
    graded, found = _outcomes(connection, chosen, json.loads), defaultdict(list)
    records: dict[str, JsonObject] = {}
    for run_id, summary in _summaries(connection, chosen):
        records[run_id] = summary | {"id": run_id, "outcomes": graded[run_id]}
        found[summary["case"]].append(records[run_id])
    if whole:
        where, values = chosen
        for run_id, detail in runs.select(connection, ("id", "detail"), where, *values):
            records[run_id].update(detail, steps=[], toolCalls=[])
        journal = f"""
            SELECT run_id, is_tool_call, steps.detail FROM steps JOIN runs ON id = run_id
            WHERE {where} ORDER BY position
        """
        for run_id, is_tool_call, detail in execute(connection, journal, *values):
            records[run_id]["toolCalls" if is_tool_call else "steps"].append(load_json(detail))
    return found


def run_detail(connection: AnyConnection, run_id: str) -> JsonObject:
    detail: JsonObject = runs.select(connection, ("detail",), "id = ?", run_id)[0][0]
    return detail


def cases_that_mention(
    connection: AnyConnection, suite_run_id: str, words: str, with_misses: Collection[str]
) -> set[str]:
    """Search excerpts, errors and the reasons of misses, for `words` that are case-folded."""

    def is_in(*texts: str | None) -> bool:
        return any(text and words in text.casefold() for text in texts)

    def is_in_miss(stored: str) -> bool:
        outcome = _outcome(stored)
        is_miss = outcome.crashed or outcome.abstained or not outcome.passed
        return is_miss and is_in(outcome.label, outcome.reasoning)

    missed = _outcomes(connection, _of_cases(suite_run_id, with_misses), is_in_miss)
    as_stored, found = json.dumps(words)[1:-1], set()
    query = f"SELECT id, summary FROM runs WHERE {_OF_SUITE_RUN}"
    for run_id, stored in execute(connection, query, suite_run_id):
        in_miss = any(missed.get(run_id, ()))
        # Parsing is the cost. Only text beyond ASCII folds in ways that its JSON does not show.
        if in_miss or "\\u" in stored or as_stored in stored.lower():
            summary = json.loads(stored)
            if in_miss or is_in(summary["outputExcerpt"], summary["error"], summary["undecided"]):
                found.add(summary["case"])
    return found


def _of_cases(suite_run_id: str, cases: Collection[str] | None = None) -> _Chosen:
    if cases is None or len(cases) > _MOST_NAMED:
        return _Chosen(_OF_SUITE_RUN, [suite_run_id])
    where = f"{_OF_SUITE_RUN} AND case_key IN {one_of(cases)}"
    return _Chosen(where, [suite_run_id, *map(name_key, cases)])


def _summaries(connection: AnyConnection, chosen: _Chosen) -> list[list[Any]]:
    """Read each run's id and summary. Reruns come last."""
    in_order = f"{chosen.where} ORDER BY case_key, repeat"
    rows = runs.select(connection, ("id", "summary"), in_order, *chosen.values)
    return sorted(rows, key=lambda row: "rerun" in row[1])


def _outcomes(
    connection: AnyConnection, chosen: _Chosen, read: Callable[[str], T]
) -> defaultdict[str, list[T]]:
    """Read outcomes by run id. Equal ones, which are most, are parsed once and shared."""
    # In the order of the indexes, so that little is left to sort.
    query = f"""
        SELECT run_id, outcomes.detail FROM outcomes JOIN runs ON id = run_id
        WHERE {chosen.where} ORDER BY case_key, repeat, grader_index
    """
    read_once, found = cache(read), defaultdict(list)
    for run_id, stored in execute(connection, query, *chosen.values):
        found[run_id].append(read_once(stored))
    return found


def _outcome(stored: str) -> Outcome:
    return restore(Outcome, json.loads(stored))


_NONE_DUMPED: tuple[None, JsonObject, Dumped] = None, {}, Dumped("")


class _DumpedOutcomes:
    """Writes outcomes as JSON. One that is the same as the run before had is not written again."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Outcome | None, JsonObject, Dumped]] = {}

    def of(self, outcome: Outcome) -> Dumped:
        last, last_record, dumped = self._last.get(outcome.grader_index, _NONE_DUMPED)
        if outcome is not last and (record := outcome_record(outcome)) != last_record:
            dumped = Dumped(dump_json(record))
            self._last[outcome.grader_index] = outcome, record, dumped
        return dumped


def _is_id(text: str) -> bool:
    """Whether it could be one, and so is safe to send to either database."""
    return text.isascii() and text.isprintable() and len(text) <= 200


def _free_ids(connection: AnyConnection, results: list[RunResult]) -> list[str]:
    """Give each result its own id, unless it has none or that is another run's."""
    wanted = [result.id for result in results]
    sent = [*filter(_is_id, wanted)]
    rows = runs.select(connection, ("id",), f"id IN {one_of(sent)}", *sent)
    taken = {"", *(run_id for (run_id,) in rows)}
    ids = []
    for run_id in wanted:
        ids.append(run_id if run_id not in taken and _is_id(run_id) else new_id("run"))
        taken.add(run_id)
    return ids


def run_row(run_id: str, result: RunResult, record: JsonObject) -> JsonObject:
    return {
        "id": run_id,
        "app": record["app"] or "default",
        "case_key": name_key(result.case),
        "repeat": result.repeat,
        "status": SUCCEEDED if result.error is None and result.undecided is None else FAILED,
        "started_at": result.started_at,
        "ended_at": result.started_at + result.duration_ms / 1000,
        **record_columns(record),
    }


_metric_key = lru_cache(maxsize=1024)(name_key)


def _value_rows(account: str, run_id: str, result: RunResult) -> list[JsonObject]:
    """Make a score of each metric's value. Its id is its outcome's."""
    rows: dict[str, JsonObject] = {}
    for outcome in result.outcomes:
        name, value = outcome.name, outcome.value
        if name is None or value is None or value == "" or name in rows:
            continue
        is_class = isinstance(value, str)
        rows[name] = {
            "id": f"score_{run_id.removeprefix('run_')}_{outcome.grader_index}",
            "account": account,
            "run_id": run_id,
            "name": name,
            "name_key": _metric_key(name),
            "data_type": "categorical" if is_class else "numeric",
            "value": None if is_class else value,
            "source": "llm-judge" if outcome.model and outcome.kind != _EMBEDS else "code",
            "created_at": result.started_at + result.duration_ms / 1000,
            "string_value": value if is_class else None,
            "comment": outcome.reasoning or None,
        }
    return [*rows.values()]


def step_rows(run_id: str, record: JsonObject) -> list[JsonObject]:
    journal = [(step, False) for step in record["steps"]]
    journal += [(call, True) for call in record["toolCalls"]]
    journal.sort(key=lambda entry: entry[0]["position"])
    return [
        {
            "run_id": run_id,
            "position": at,
            "is_tool_call": is_call,
            "name": span["name"],
            "detail": span,
        }
        for at, (span, is_call) in enumerate(journal)
    ]


class JournalRow(NamedTuple):
    position: int
    is_tool_call: bool
    detail: JsonObject


class Entry(NamedTuple):
    position: int
    span: Step | ToolCall
    # A step's model calls, kept for a recovery until the run ends.
    usage: list[Usage] | None = None
    # Whether a fork copied it from its base.
    reused: bool = False

    @property
    def step_id(self) -> str | None:
        """The id of the step, or of the step that made the call."""
        return self.span.id if isinstance(self.span, Step) else self.span.step


def journal_rows(connection: AnyConnection, run_id: str) -> list[JournalRow]:
    rows = steps.select(connection, JournalRow._fields, "run_id = ? ORDER BY position", run_id)
    return [*map(JournalRow._make, rows)]


def read_journal(connection: AnyConnection, run_id: str) -> list[Entry]:
    return [
        Entry(
            position,
            restore(ToolCall, detail) if is_tool_call else restore(Step, detail),
            [restore(Usage, usage) for usage in detail["usage"]] if "usage" in detail else None,
            detail.get("reused", False),
        )
        for position, is_tool_call, detail in journal_rows(connection, run_id)
    ]


def append_journal(connection: AnyConnection, run_id: str, entries: Sequence[Entry]) -> None:
    steps.insert(connection, [_row(run_id, entry) for entry in entries])


def replace_journal(connection: AnyConnection, run_id: str, entries: Sequence[Entry]) -> None:
    steps.delete(connection, "run_id = ?", run_id)
    append_journal(connection, run_id, entries)


def _row(run_id: str, entry: Entry) -> JsonObject:
    detail = encode(entry.span)
    if entry.usage is not None:
        detail["usage"] = [*map(encode, entry.usage)]
    if entry.reused:
        detail["reused"] = True
    row = JournalRow(entry.position, isinstance(entry.span, ToolCall), detail)
    return row._asdict() | {"run_id": run_id, "name": detail["name"]}
