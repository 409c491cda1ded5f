"""Formats runs, scores and eval sets for the terminal."""

from evalgate.reports.numbers import score_text
from evalgate.reports.outstanding import Notice, run_notices, set_notices
from evalgate.reports.terminal import table
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import one_line, plural, quote, shorten


def run_table(runs: list[JsonObject], score: str | None = None) -> str:
    """Tabulate runs. With a score's name, its values take the place of the number of scores."""
    rows = [
        (
            run["id"],
            run["workflowName"],
            run["status"] + (", webhook failing" if run.get("failingWebhooks") else ""),
            run.get("verdict"),
            run.get("kind") or run["triggerKind"],
            run["startedAt"],
            ", ".join(map(_number, run.get("scoreValues", ()))) if score else run.get("scoreCount"),
        )
        for run in runs
    ]
    last = shorten(score, 40) if score else "SCORES"
    return table(("ID", "FLOW", "STATUS", "VERDICT", "KIND", "STARTED", last), rows)


def run_summary(run: JsonObject) -> str:
    place = run.get("dataset", {})
    facts = {
        "verdict": run.get("verdict"),
        "input": _shown(run.get("input"), 2000),
        "messages": _shown(run.get("messages"), 2000),
        "output": _shown(run.get("result"), 2000),
        "error": run.get("error") and shorten(run["error"]["message"], 2000),
        "fork of": run.get("replayOf") and f"{run['replayOf']} {_shown(run.get('fork'), 500)}",
        "trace": run.get("traceId"),
        "tokens": run.get("traceId") and run.get("aiTokens"),
        "scorer of": run.get("scoredRunId"),
        "dataset": place and f"{place['name']}, item {place['itemPosition'] + 1}",
        "eval set": run.get("eval") and run["eval"]["setId"],
        "in the set before": place.get("previousRunId"),
        "in the set after": place.get("nextRunId"),
    }
    head = f"{run['id']}  {run['workflowName']}  {run['status']}"
    lines = [*(f"{k}: {v}" for k, v in facts.items() if v), *notice_lines(run_notices(run))]
    return "\n".join(map(one_line, [head, *(f"  {line}" for line in lines)]))


def step_table(steps: list[JsonObject]) -> str:
    rows = [(s["name"], s.get("type"), s["status"], s.get("durationMs"), _end(s)) for s in steps]
    return table(("STEP", "TYPE", "STATUS", "MS", "OUTPUT"), rows) if rows else "It has no steps."


def notice_lines(notices: list[Notice]) -> list[str]:
    return [one_line(n.text + (f" ({n.run_id})" if n.run_id else "")) for n in notices]


def score_table(scores: list[JsonObject]) -> str:
    rows = [
        (
            s["name"],
            score_value(s),
            s["source"],
            _giver(s),
            s["id"],
            shorten(s.get("comment") or ""),
        )
        for s in scores
    ]
    headers = ("SCORE", "VALUE", "SOURCE", "BY", "ID", "COMMENT")
    return table(headers, rows) if rows else "It has no scores."


def score_value(score: JsonObject) -> str:
    if score["dataType"] == "categorical":
        return shorten(score["stringValue"], 60)
    return _number(bool(score["value"]) if score["dataType"] == "boolean" else score["value"])


def comparison(both: JsonObject) -> str:
    steps = [(s["name"], s["change"], _end(s["base"]), _end(s["candidate"])) for s in both["steps"]]
    parts = [
        f"base       {run_summary(both['base'])}\ncandidate  {run_summary(both['candidate'])}",
        table(("STEP", "CHANGE", "BASE", "CANDIDATE"), steps) if steps else "Neither has steps.",
        delta_table(both["scores"]),
    ]
    return "\n\n".join(parts)


def delta_table(scores: list[JsonObject]) -> str:
    rows = [
        (s["name"], _side(s, "base"), _side(s, "candidate"), _signed(s["delta"])) for s in scores
    ]
    return table(("SCORE", "BASE", "CANDIDATE", "DELTA"), rows) if rows else "Neither has scores."


def set_summary(eval_set: JsonObject) -> str:
    counts = ", ".join(f"{n:,} {status}" for status, n in eval_set["statusCounts"].items() if n)
    parts = (eval_set["id"], eval_set.get("label"), eval_set["workflow"], counts)
    notices = (f"  {line}" for line in notice_lines(set_notices(eval_set)))
    return "\n".join([one_line("  ".join(filter(None, parts))), *notices])


def item_changes(both: JsonObject, offset: int) -> str:
    """Count the items of a comparison by their change, and list each with both of its runs."""
    counts = both["itemCounts"]
    tally = ", ".join(f"{n:,} {word}" for word, n in counts.items() if n or word == "worse")
    if both["decidedBy"]:
        tally += " " + one_line(f"(by {shorten(', '.join(both['decidedBy']))})")
    blocks = [f"{plural(sum(counts.values()), 'item')}: {tally}", *map(_item, both["items"])]
    end = offset + len(both["items"])
    if end < both["itemTotal"]:
        blocks.append(f"… and {both['itemTotal'] - end:,} more; add --offset {end}")
    return "\n\n".join(blocks)


def _item(item: JsonObject) -> str:
    lines = [f"{item['change']}  item {item['position'] + 1}  {quote(item['input'], 200)}"]
    if item["expected"] is not None:
        lines.append(f"  expected   {quote(item['expected'], 200)}")
    lines += [f"  {side:11}{_ending(item[side])}" for side in ("base", "candidate")]
    for score in item["scores"]:
        before, after = _side(score, "base"), _side(score, "candidate")
        if before != after or score["delta"]:
            lines.append(f"  {shorten(score['name'], 60)}: {before} → {after}")
    return "\n".join(map(one_line, lines))


def _ending(run: JsonObject | None) -> str:
    if run is None:
        return "not in this set"
    if run["error"]:
        return f"{run['id']}  {run['errorKind']}: {shorten(run['error']['message'], 200)}"
    return f"{run['id']}  {_shown(run['result'], 200) or run['status']}"


def _giver(score: JsonObject) -> str | None:
    return (
        f"{score['keyId']} (…{score['keyEnding']})" if score.get("keyId") else score.get("scorer")
    )


def set_with_averages(eval_set: JsonObject) -> str:
    rows = [
        (s["name"], _number(s.get("categories") or s["avg"]), s["count"])
        for s in eval_set["scores"]
    ]
    averages = table(("SCORE", "AVERAGE", "COUNT"), rows) if rows else "It has no scores."
    return f"{set_summary(eval_set)}\n{averages}"


def _side(difference: JsonObject, side: str) -> str:
    return _number(difference.get(f"{side}Categories") or difference[side])


def _end(step: JsonObject | None) -> str:
    if step is None:
        return "-"
    if error := step.get("error"):
        return f"error: {shorten(error['message'], 60)}"
    return _shown(step.get("output"), 60)


def _shown(value: Json, limit: int) -> str:
    return "" if value is None else quote(value, limit)


def _number(value: Json) -> str:
    if isinstance(value, float):
        return score_text(value, digits=6)
    return "-" if value is None else quote(value, 60)


def _signed(delta: float | None) -> str:
    return "" if delta is None else score_text(delta, "+", 6)
