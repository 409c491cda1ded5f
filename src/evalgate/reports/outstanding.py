"""Words what a run or an eval set still lacks, for commands and pages alike."""

from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import plural, quote, shorten

_UNFINISHED = ("queued", "running")
_SHOWN_WEBHOOKS = 5


class Notice(NamedTuple):
    text: str
    # Whether something went wrong, and is not merely still to come.
    is_fault: bool
    # The run that says more.
    run_id: str | None = None


def awaits_scores(run: JsonObject) -> bool:
    return any(scorer["status"] in _UNFINISHED for scorer in run.get("scorers", ()))


def run_notices(run: JsonObject) -> list[Notice]:
    """Describe a run's deferred scorers that have not succeeded, and its undelivered webhooks."""
    notices = [_scorer(each) for each in run.get("scorers", ()) if each["status"] != "succeeded"]
    webhooks = sorted(run.get("undeliveredWebhooks", ()), key=lambda each: not each["problem"])
    notices += map(_webhook, webhooks[:_SHOWN_WEBHOOKS])
    if rest := webhooks[_SHOWN_WEBHOOKS:]:
        text = f"Also not delivered: {plural(len(rest), 'more webhook')}."
        notices.append(Notice(text, bool(rest[0]["problem"])))
    return notices


def set_notices(eval_set: JsonObject) -> list[Notice]:
    notices = []
    if count := eval_set.get("awaitingScores"):
        text = f"Deferred scores are still to come for {plural(count, 'run')}"
        notices.append(Notice(f"{text}, so the averages may change.", False))
    if count := eval_set.get("failedScorings"):
        text = f"A deferred scorer failed on {plural(count, 'run')}"
        notices.append(Notice(f"{text}, so the averages may leave items out.", True))
    return notices


def _scorer(scorer: JsonObject) -> Notice:
    name, status, run_id = quote(scorer["workflow"]), scorer["status"], scorer["runId"]
    if status in _UNFINISHED:
        return Notice(f"Deferred scores are still to come: {name} is {status}.", False, run_id)
    ending = f"failed: {shorten(scorer['error'], 300)}" if scorer["error"] else f"was {status}."
    return Notice(f"The deferred scorer {name} {ending}", True, run_id)


def _webhook(webhook: JsonObject) -> Notice:
    subject, problem = f"The webhook to {shorten(webhook['url'], 200)}", webhook["problem"]
    if not problem:
        return Notice(f"{subject} is still to be delivered.", False)
    if not webhook["nextTryAt"]:
        return Notice(f"{subject} failed, and was given up on: {problem}.", True)
    rounds = plural(webhook["rounds"], "round")
    text = f"{subject} keeps failing, after {rounds} of tries: {problem}. A worker will try again."
    return Notice(text, True)
