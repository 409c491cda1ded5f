"""Puts the stored parts of a suite run's results together again."""

from sqlalchemy import Connection, Text, func, select, type_coerce

from evalgate.schema.codec import score_record
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MIB
from evalgate.schema.scores import Score
from evalgate.store.tables.runs import outcomes, runs, scores, steps

_PAGE_CHARACTERS = 8 * MIB


def page_of_records(
    connection: Connection, suite_run_id: str, after: str | None, limit: int
) -> tuple[list[JsonObject], str | None]:
    """Read the runs of up to `limit` cases, and the `after` of the next page, if there is one."""
    chosen = runs.c.suite_run_id == suite_run_id
    if after is not None:
        chosen &= runs.c.case_key > (after if after.isalnum() and after.isascii() else "z")
    size = func.sum(func.length(type_coerce(runs.c.detail, Text)))
    query = select(runs.c.case_key, size).where(chosen).group_by(runs.c.case_key)
    cases = connection.execute(query.order_by(runs.c.case_key).limit(limit + 1)).all()
    keys: list[str] = []
    room = _PAGE_CHARACTERS
    while len(keys) < min(limit, len(cases)) and room > 0:
        key, characters = cases[len(keys)]
        keys.append(key)
        room -= characters
    chosen &= runs.c.case_key.in_(keys)

    records: dict[str, JsonObject] = {}
    rows = select(runs.c.id, runs.c.summary, runs.c.detail).where(chosen)
    for run_id, summary, detail in connection.execute(rows.order_by("case_key", "repeat")):
        parts: JsonObject = {key: [] for key in ("outcomes", "steps", "toolCalls", "scores")}
        records[run_id] = summary | detail | parts | {"id": run_id}
    named = select(runs.c.id, runs.c.app).where(chosen, runs.c.app != "default")
    for run_id, app in connection.execute(named):
        records[run_id]["app"] = app
    graded = select(outcomes).join(runs).where(chosen).order_by(outcomes.c.grader_index)
    for row in connection.execute(graded):
        records[row.run_id]["outcomes"].append(row.detail)
    journal = select(steps).join(runs).where(chosen).order_by(steps.c.position)
    for row in connection.execute(journal):
        records[row.run_id]["toolCalls" if row.is_tool_call else "steps"].append(row.detail)
    # Not a metric's value, an annotation or a deferred scorer's.
    is_own = scores.c.once_key.is_not(None) & scores.c.scorer.is_(None)
    own = select(scores).join(runs).where(chosen, is_own)
    for row in connection.execute(own.order_by(scores.c.created_at, scores.c.id)):
        about = row.string_value, row.data_type, row.comment, row.source
        score = Score(row.name, row.value, *about, step=row.step)
        records[row.run_id]["scores"].append(score_record(score))
    return [*records.values()], keys[-1] if len(keys) < len(cases) else None


def share_a_run(connection: Connection, ours: list[str], theirs: list[str]) -> bool:
    """Whether some of these suite runs hold a copy of a result that the others hold."""
    other = runs.alias()
    same = (runs.c[name] == other.c[name] for name in ("case_key", "repeat", "started_at"))
    among = runs.c.suite_run_id.in_(ours), other.c.suite_run_id.in_(theirs)
    return connection.scalar(select(runs.c.id).where(*among, *same).limit(1)) is not None
