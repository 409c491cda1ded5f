"""The rules of runs that the service performs, in process and on both databases."""

import asyncio
import dataclasses
import types

import pytest
from support.provider import Fail, verdict

from evalgate import current_model, flow
from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import open_service
from evalgate.pipeline.settings import load_settings
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, NotFound, Refusal
from evalgate.service import jobs, leases
from evalgate.service.context import Caller
from evalgate.service.dispatch import perform
from evalgate.service.suite_runs import batches
from evalgate.store import suite_runs

HI = {"kind": "contains", "value": "hi"}
JUDGE = {"kind": "ai", "criteria": "It greets.", "model": "openai:gpt-4o-mini"}


class HeldQueue:
    """Keeps jobs until the test performs them."""

    inline = False

    def __init__(self):
        self.held = {}

    async def enqueue(self, job, key, payload):
        self.held.setdefault(key, (job, payload))


class Host:
    def __init__(self, root, db, runner):
        self.seen = []
        self.run = runner.run
        self.caller = Caller()

        @flow("echo")
        async def echo(ctx, text):
            self.seen.append(text)
            return current_model() if text == "model" else text

        app = types.ModuleType("app")
        app.echo = echo
        self.service = open_service(load_settings(root, db=db), Catalog([app]), jobs.InlineQueue)

    def ask(self, operation, **request):
        return perform(self.service, self.caller, operation, request)

    def __call__(self, operation, **request):
        return self.run(self.ask(operation, **request))

    def together(self, operation, requests):
        async def ask_all():
            asked = (self.ask(operation, **request) for request in requests)
            return await asyncio.gather(*asked, return_exceptions=True)

        return self.run(ask_all())

    def save(self, wanted, **request):
        return self("ensure_suite", name=wanted["name"], definition=wanted, **request)["suiteId"]

    def limit(self, runs):
        self.caller = Caller(key_id="key", daily_limit=runs)


@pytest.fixture
def host(tmp_path, database_url):
    with asyncio.Runner() as runner:
        opened = Host(tmp_path, database_url, runner)
        yield opened
        runner.run(opened.service.session.models.close())
        opened.service.store.close()


@pytest.fixture
def judged(provider, monkeypatch):
    for name, value in provider.env("openai").items():
        monkeypatch.setenv(name, value)
    return provider


def suite(*texts, expect=(HI,), **settings):
    cases = [
        {"name": text, "input": {"variables": {"text": text}}, "expect": list(expect)}
        for text in texts
    ]
    return {"name": "echoes", "target": {"flow": "echo"}, "cases": cases, **settings}


def many(count):
    return [f"hi {number}" for number in range(count)]


def code_of(host, operation, **request):
    with pytest.raises(Refusal) as refused:
        host(operation, **request)
    return refused.value.status, refused.value.code


def test_scores_read_back_under_the_strictness_they_were_graded_with(host):
    suite_id = host.save(suite("hi", "bye", expect=[HI | {"severity": "soft"}]))
    for strict, statuses in ((False, ["passed", "passed"]), (True, ["passed", "failed"])):
        reply = host("run_eval", suiteId=suite_id, strict=strict)
        scores = host("get_scores", runId=reply["runId"])
        for told in (reply, scores):
            assert [case["status"] for case in told["cases"]] == statuses
            assert (told["passed"], told["strict"]) == (not strict, strict)
        assert scores == host("get_scores", runId=reply["runId"])
    host("delete_suite", id=suite_id)
    assert host("get_scores", runId=reply["runId"]) == scores


def test_virtual_and_inline_runs_are_not_stored_whatever_their_size(host):
    wanted = suite(*many(51))
    for request in ({"definition": wanted}, {"suiteId": host.save(wanted), "virtual": True}):
        reply = host("run_eval", detail=True, **request)
        assert (reply["runId"], reply["passedCases"], reply["finishedCases"]) == (None, 51, 51)
    assert host("history") == {"runs": []}


@pytest.mark.slow
def test_a_detailed_reply_holds_the_stored_record(host):
    request = {"modelOverride": "openai:hi", "selection": {"keyword": "MOD"}, "detail": True}
    reply = host("run_suite", id=host.save(suite("model", "other")), **request)
    stored = host("get_run", runId=reply["runId"])
    assert (reply["passed"], reply["modelOverrideUsed"], host.seen) == (True, True, ["model"])
    assert reply["cases"][0].items() >= stored.pop("cases")[0].items()
    assert reply.items() >= stored.items()


@pytest.mark.parametrize(
    ("count", "mode", "queued"),
    [(50, None, False), (51, None, True), (51, "sync", False), (1, "batch", True)],
)
def test_size_or_mode_chooses_the_path(host, count, mode, queued):
    reply = host("run_suite", id=host.save(suite(*many(count))), mode=mode)
    assert (reply.get("mode") == "batch", reply["passed"]) == (queued, not queued)
    assert host("get_scores", runId=reply["runId"])["passedCases"] == count


def test_a_batch_keeps_its_cases_and_survives_lost_and_repeated_jobs(host):
    host.service.queue = HeldQueue()
    run_id = host("run_suite", id=host.save(suite(*many(150))))["runId"]
    host.save(suite("another branch"))
    assert host("list_batches", status="queued")["count"] == 1
    with host.service.store.write(run_id) as connection:
        suite_runs.update_suite_run(connection, run_id, alive_at=0)
    requeued = host.service.queue = HeldQueue()
    host.run(jobs.enqueue_unfinished(host.service))
    first, second = requeued.held.values()
    host.run(jobs.perform(host.service, *second))
    assert host("get_run", runId=run_id, summary=True)["finishedCases"] == 50
    assert host("get_scores", runId=run_id)["cases"] == []
    assert code_of(host, "finish_run", runId=run_id)[0] == 409
    for job in (second, first, first):
        host.run(jobs.perform(host.service, *job))
    assert sorted(host.seen) == sorted(many(150))
    assert host("get_run", runId=run_id, summary=True)["status"] == "passed"


@pytest.mark.slow
def test_a_batch_that_its_caller_runs_is_left_alone_by_workers(host, monkeypatch):
    monkeypatch.setattr(batches, "_SILENCE_SECONDS", 1)
    monkeypatch.setattr(leases, "_BEAT_SECONDS", 0.05)
    worker = dataclasses.replace(host.service, queue=HeldQueue())

    @flow("slow")
    async def slow(ctx, text):
        await asyncio.sleep(1.2)
        await jobs.enqueue_unfinished(worker)
        return text

    host.service.catalog.modules[0].slow = slow
    suite_id = host.save(suite("hi", target={"flow": "slow"}))
    run_id = host("run_suite", id=suite_id, mode="batch")["runId"]
    assert (host("get_scores", runId=run_id)["passed"], worker.queue.held) == (True, {})


def test_a_repeated_case_shows_the_repeat_that_warned(host):
    @flow("fickle")
    async def fickle(ctx, text):
        host.seen.append(text)
        return text if len(host.seen) == 1 else "bye"

    host.service.catalog.modules[0].fickle = fickle
    wanted = suite("hi", expect=[HI | {"severity": "soft"}], target={"flow": "fickle"}, repeats=2)
    reply = host("run_suite", id=host.save(wanted), concurrency=1)
    for (case,) in (reply["cases"], host("get_scores", runId=reply["runId"])["cases"]):
        assert (case["passed"], case["outcomes"][0]["passed"]) == (True, False)


def test_what_cannot_run_is_refused_before_anything_is_stored_or_counted(host):
    host.limit(1)
    replay = suite("hi", recordedToolMode="continue")
    replay["cases"][0]["input"]["toolMocks"] = [{"toolName": "lookup", "output": 1}]
    for wanted, request, expected in [
        (replay, {"mode": "batch"}, (400, "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH")),
        (suite("hi"), {"selection": {"tags": ["none"]}}, (400, "NOTHING_SELECTED")),
        (suite("hi"), {"selection": {"names": ["hi", "ho"]}}, (400, "NOTHING_SELECTED")),
        (suite("hi"), {"contentHash": "stale"}, (409, "SUITE_CHANGED")),
        (suite("hi"), {"mode": "batch", "virtual": True}, (400, None)),
        (suite("hi [masked:API_KEY]"), {}, (400, "MASKED_VALUE")),
        (suite("hi", name="lost", target={"flow": "lost"}), {"mode": "batch"}, (400, None)),
    ]:
        assert code_of(host, "run_suite", id=host.save(wanted), **request) == expected
    external = host.save(suite("hi", name="external"), external=True)
    assert code_of(host, "run_suite", id=external) == (400, "EXTERNAL_TARGET")
    with pytest.raises(Invalid) as refused:
        host("run_eval", definition=suite("hi", expect=[{"kind": "nope"}]))
    assert refused.value.details[0]["path"].startswith("definition.cases[0].expect[0]")
    assert (host("history"), host.seen) == ({"runs": []}, [])
    assert host("run_eval", definition=suite("hi"))["passed"]


def test_the_daily_limit_holds_under_concurrent_requests(host):
    suite_id = host.save(suite("hi"))
    host.limit(3)
    replies = host.together("run_eval", [{"suiteId": suite_id, "virtual": n > 3} for n in range(8)])
    assert sum(isinstance(reply, LimitReached) for reply in replies) == 5
    assert code_of(host, "start_run", suiteId=suite_id) == (429, "DAILY_LIMIT_REACHED")
    assert len(host.seen) == 3


@pytest.mark.parametrize("mode", ["sync", "batch"])
def test_tries_with_one_key_are_one_run(host, mode):
    request = {"id": host.save(suite("hi")), "mode": mode, "idempotencyKey": "once"}
    host.limit(1)
    replies = host.together("run_suite", [request] * 4)
    host.save(suite("changed since"))
    assert replies == [host("run_suite", **request)] * 4
    assert (len(host("history")["runs"]), host.seen) == (1, ["hi"])


def test_a_retry_of_a_virtual_run_is_not_counted_but_another_request_is(host):
    host.limit(1)
    for _ in range(2):
        assert host("run_eval", definition=suite("hi"), idempotencyKey="k")["passed"]
    assert code_of(host, "run_eval", definition=suite("hi 2"), idempotencyKey="k")[0] == 429


@pytest.mark.parametrize("swept", [False, True])
def test_a_retry_replaces_a_run_whose_server_died(host, swept):
    request = {"id": host.save(suite("hi")), "idempotencyKey": "k"}
    host.limit(1)
    orphan = host("run_suite", **request)["runId"]
    with host.service.store.write(orphan) as connection:
        suite_runs.update_suite_run(connection, orphan, status="running", alive_at=0)
    if swept:
        host.run(jobs.enqueue_unfinished(host.service))
        closed = host("get_run", runId=orphan)
        assert (closed["status"], closed["problem"]["exitCode"]) == ("undecided", 3)
    reply = host("run_suite", **request)
    assert reply["passed"]
    assert [run["runId"] for run in host("history")["runs"]] == [reply["runId"]]


def test_a_refused_provider_key_ends_the_run_and_gives_its_slot_back(host, judged):
    judged.script(Fail(401, "bad key"))
    suite_id = host.save(suite("hi", expect=[JUDGE]))
    host.limit(1)
    for virtual in (False, True):
        with pytest.raises(Invalid, match="OPENAI_API_KEY"):
            host("run_suite", id=suite_id, virtual=virtual)
    batch = host("get_run", runId=host("run_suite", id=suite_id, mode="batch")["runId"])
    assert (batch["passed"], batch["problem"]["exitCode"]) == (False, 2)
    assert host("list_batches", status="failed")["count"] == 2
    assert host("run_eval", definition=suite("hi"))["passed"]


def test_reviews_add_up_and_belong_to_one_account(host, judged):
    judged.script(verdict("pass"))
    suite_id = host.save(suite("hi", expect=[HI, JUDGE]))
    run_id = host("run_suite", id=suite_id)["runId"]
    check, judge = host("get_scores", runId=run_id)["cases"][0]["outcomes"]
    for said, agree, total in (("agree", 1, 1), ("disagree", 0, 1), (None, 0, 0)):
        host("review_score", scoreId=judge["scoreId"], verdict=said)
        assert host("get_scores", runId=run_id)["cases"][0]["outcomes"][1]["humanVerdict"] == said
        agreement = host("get_suite", id=suite_id)["judgeAgreement"]
        assert (agreement or {"agree": 0, "total": 0}) == {"agree": agree, "total": total}
    assert code_of(host, "review_score", scoreId=check["scoreId"], verdict="agree")[0] == 400

    host.caller = dataclasses.replace(host.caller, account="other")
    assert (host("history")["runs"], host("list_batches")["batches"]) == ([], [])
    for operation, request in (
        ("review_score", {"scoreId": judge["scoreId"], "verdict": "agree"}),
        ("run_suite", {"id": suite_id}),
        ("start_run", {"suiteId": suite_id}),
        ("add_results", {"runId": run_id, "results": []}),
        ("get_results", {"id": run_id}),
        ("get_case_results", {"runId": run_id, "case": "hi"}),
        *((name, {"runId": run_id}) for name in ("get_run", "get_scores", "finish_run")),
    ):
        with pytest.raises(NotFound):
            host(operation, **request)


@pytest.mark.parametrize("text", ["\x00", "\ud800", "x" * 10**6], ids=["nul", "surrogate", "long"])
def test_any_text_is_run_or_refused(host, text):
    suite_id = host.save(suite(f"hi{text}"))
    reply = host("run_suite", id=suite_id, file=text, targetVersions={text: "h"}, mode="batch")
    assert host("get_scores", runId=reply["runId"])["cases"][0]["name"] == f"hi{text}"
    for operation, request in (
        ("run_suite", {"id": text}),
        ("start_run", {"suiteId": text, "idempotencyKey": text}),
        ("get_scores", {"runId": text}),
        ("review_score", {"scoreId": text, "verdict": None}),
        ("run_suite", {"id": suite_id, "contentHash": text}),
    ):
        with pytest.raises((Invalid, NotFound, Conflict)):
            host(operation, **request)
    assert host("history", suite=text) == {"runs": []}
