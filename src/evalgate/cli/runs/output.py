"""Formats runs, scores and eval sets for the terminal."""

from evalgate.reports.terminal import table
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import one_line, quote, shorten


def run_table(runs: list[JsonObject]) -> str:
    rows = [
        (r["id"], r["workflowName"], r["status"], _kind(r), r["startedAt"], r.get("scoreCount"))
        for r in runs
    ]
    return table(("ID", "FLOW", "STATUS", "KIND", "STARTED", "SCORES"), rows)


def run_summary(run: JsonObject) -> str:
    facts = {
        "input": _shown(run.get("input"), 2000),
        "messages": _shown(run.get("messages"), 2000),
        "output": _shown(run.get("result"), 2000),
        "error": run.get("error") and shorten(run["error"]["message"], 2000),
        "fork of": run.get("replayOf") and f"{run['replayOf']} {_shown(run.get('fork'), 500)}",
        "trace": run.get("traceId"),
        "tokens": run.get("traceId") and run.get("aiTokens"),
        "eval set": run.get("eval") and run["eval"]["setId"],
    }
    head = f"{run['id']}  {run['workflowName']}  {run['status']}"
    return "\n".join(map(one_line, [head, *(f"  {k}: {v}" for k, v in facts.items() if v)]))


def step_table(steps: list[JsonObject]) -> str:
    rows = [(s["name"], s.get("type"), s["status"], s.get("durationMs"), _end(s)) for s in steps]
    return table(("STEP", "TYPE", "STATUS", "MS", "OUTPUT"), rows) if rows else "It has no steps."


def score_table(scores: list[JsonObject]) -> str:
    rows = [
        (s["name"], score_value(s), s["source"], s.get("scorer"), shorten(s.get("comment") or ""))
        for s in scores
    ]
    headers = ("SCORE", "VALUE", "SOURCE", "SCORER", "COMMENT")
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
    return one_line("  ".join(filter(None, parts)))


def set_with_averages(eval_set: JsonObject) -> str:
    rows = [
        (s["name"], _number(s.get("categories") or s["avg"]), s["count"])
        for s in eval_set["scores"]
    ]
    averages = table(("SCORE", "AVERAGE", "COUNT"), rows) if rows else "It has no scores."
    return f"{set_summary(eval_set)}\n{averages}"


def _side(difference: JsonObject, side: str) -> str:
    return _number(difference.get(f"{side}Categories") or difference[side])


def _kind(run: JsonObject) -> str:
    return "fork" if run.get("fork") else run["triggerKind"]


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
        return f"{value:g}"
    return "-" if value is None else quote(value, 60)


def _signed(delta: float | None) -> str:
    return "" if delta is None else f"{delta:+g}"
