"""Datasets, eval sets, scores and the list of runs, in process and on both databases."""

import asyncio
import types

import pytest

from evalgate import flow
from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import open_service
from evalgate.pipeline.settings import load_settings
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, NotFound, Refusal
from evalgate.service import jobs
from evalgate.service.context import Caller
from evalgate.service.dispatch import perform

AWKWARD = "a\0b 100%_\\ é"


@flow("double", app="maths")
async def double(ctx, n):
    answer = await ctx.step.run("double", lambda: n * 2)
    await ctx.asserts.equals(answer)
    await ctx.score("size", answer)
    await ctx.score("tone", string_value="big" if answer > 4 else "small")
    return {"answer": answer}


@flow("square", app="maths")
async def square(ctx, n):
    await ctx.step.run("check", lambda: 1 / n)
    answer = await ctx.step.run("double", lambda: n * n)
    await ctx.asserts.equals(answer)
    return {"answer": answer}


@flow("echo")
async def echo(ctx, input):
    return input


class HeldQueue:
    inline = False

    async def enqueue(self, job, key, payload):
        """Nobody works on it."""


class Host:
    def __init__(self, root, db, runner):
        app = types.ModuleType("app")
        app.double, app.square, app.echo = double, square, echo
        self.service = open_service(load_settings(root, db=db), Catalog([app]), jobs.InlineQueue)
        self.caller = Caller()
        self.run = runner.run

    def __call__(self, operation, **request):
        return self.run(perform(self.service, self.caller, operation, request))

    def dataset(self, items, name="numbers"):
        made = self("create_dataset", name=name)["id"]
        self("add_dataset_items", id=made, items=items)
        return made

    def numbers(self, *numbers):
        return self.dataset([{"input": {"n": n}, "expected": n * 2} for n in numbers])

    def evaluate(self, dataset, workflow, **request):
        return self("run_dataset_eval", id=dataset, workflow=workflow, **request)["runIds"]

    def listed(self, **filters):
        """Follows every page."""
        ids, cursor = [], None
        while True:
            page = self("list_runs", **filters, cursor=cursor)
            ids += [run["id"] for run in page["runs"]]
            if not (cursor := page["nextCursor"]):
                return ids


@pytest.fixture
def host(tmp_path, database_url):
    with asyncio.Runner() as runner:
        opened = Host(tmp_path, database_url, runner)
        yield opened
        runner.run(opened.service.session.models.close())
        opened.service.store.close()


def test_eval_sets_add_up_scores_and_the_two_newest_are_compared(host):
    dataset = host.numbers(0, 2, 3, 4)
    host.evaluate(dataset, "double", label="baseline")
    with pytest.raises(Conflict, match="1 eval set"):
        host("compare_eval_sets", id=dataset)
    host.evaluate("numbers", "square", app="maths", label="candidate")

    newest, oldest = host("list_eval_runs", id=dataset)
    assert oldest["scores"] == [
        {"name": "match", "avg": 1, "count": 4},
        {"name": "size", "avg": 4.5, "count": 4},
        {"name": "tone", "avg": None, "count": 4, "categories": {"big": 2, "small": 2}},
    ]
    assert (newest["label"], newest["status"], newest["runCount"]) == ("candidate", "finished", 4)
    assert (newest["statusCounts"]["succeeded"], newest["statusCounts"]["failed"]) == (3, 1)

    match, size, tone = host("compare_eval_sets", id=dataset)["scores"]
    assert (match["base"], match["baseCount"], match["candidateCount"]) == (1, 4, 3)
    assert match["delta"] == pytest.approx(-2 / 3)
    assert (size["candidate"], size["delta"], tone["candidateCategories"]) == (None, None, {})
    swapped = host("compare_eval_sets", id=dataset, base=newest["id"], candidate=oldest["id"])
    assert swapped["scores"][0]["delta"] == pytest.approx(2 / 3)


def test_an_eval_set_is_counted_once_and_a_refused_one_leaves_nothing(host):
    host.caller = Caller(key_id="key", daily_limit=1)
    host.service.queue = HeldQueue()
    dataset = host.numbers(1, 2, 3)
    with pytest.raises(Invalid, match="nothing would be checked"):
        host.evaluate(host("create_dataset", name="empty")["id"], "double")
    with pytest.raises(Refusal, match="triple"):
        host.evaluate(dataset, "triple")
    started = host.evaluate(dataset, "double")
    with pytest.raises(LimitReached):
        host.evaluate(dataset, "double")

    (only,) = host("list_eval_runs", id=dataset)
    assert (only["status"], only["finishedCount"], only["scores"]) == ("running", 0, [])
    assert sorted(host.listed(status="queued", shadow=True)) == sorted(host.listed())
    assert sorted(host.listed()) == sorted(started)
    queued = host("get_flow_run", id=started[0])
    assert (queued["input"], queued["result"], queued["endedAt"]) == ({"n": 1}, None, None)


def test_any_json_is_an_input_and_comes_back_as_it_was(host):
    inputs = ["text", 0, False, [1, 2], AWKWARD, "\ud800"]
    dataset = host.dataset([{"input": value} for value in inputs])
    assert [item["input"] for item in host("list_dataset_items", id=dataset)] == inputs
    runs = [host("get_flow_run", id=run_id) for run_id in host.evaluate(dataset, "echo")]
    assert [run["input"] for run in runs] == [run["result"] for run in runs] == inputs
    assert host.listed(q=AWKWARD, deep=True) == [runs[4]["id"]]
    assert host.listed(q=AWKWARD) == host.listed(q="%") == []


def test_items_are_added_all_or_none_and_a_name_is_taken_once(host):
    dataset = host.numbers(1)
    with pytest.raises(Invalid, match=r"items\[1\].*10 MiB"):
        host("add_dataset_items", id=dataset, items=[{"input": 1}, {"input": "x" * 11 * 2**20}])
    with pytest.raises(Conflict, match=dataset):
        host("create_dataset", name="numbers")
    assert [found["itemCount"] for found in host("list_datasets")] == [1]


def test_pages_hold_each_run_once_in_every_order(host):
    dataset = host.numbers(0, 1, 2)
    everything = host.evaluate(dataset, "double") + host.evaluate(dataset, "square")
    for sort in ("started", "workflow", "status", "app", "duration"):
        ascending = host.listed(sort=sort, dir="asc")
        assert sorted(ascending) == sorted(everything)
        assert host.listed(sort=sort, dir="asc", limit=2) == ascending
        assert host.listed(sort=sort, limit=4) == ascending[::-1]

    before = host.listed()
    first = host("list_runs", limit=2)
    host.evaluate(dataset, "double")
    rest = host("list_runs", cursor=first["nextCursor"])
    assert [run["id"] for run in first["runs"] + rest["runs"]] == before
    for request in ({"cursor": "nonsense"}, {"cursor": first["nextCursor"], "sort": "app"}):
        with pytest.raises(Invalid, match="cursor"):
            host("list_runs", **request)


def test_runs_are_filtered(host):
    dataset = host.numbers(0, 2, 3)
    doubled, squared = host.evaluate(dataset, "double"), host.evaluate(dataset, "square")
    for value in (0.1, 0.9):
        host("score_run", id=doubled[0], name="review", value=value)

    def matching(**filters):
        return set(host.listed(**filters, limit=2))

    assert matching(workflow="double") == matching(q="DOUB") == set(doubled)
    assert matching(app="maths", runType="eval", since="2020-01-01") == {*doubled, *squared}
    assert matching(status="failed") == {squared[0]}
    assert matching(scoreName="size", minScore=4, maxScore=4) == {doubled[1]}
    assert matching(scoreName="match", maxScore=0) == {squared[2]}
    assert matching(scoreName="tone") == set(doubled)
    assert host.listed(scoreName="review") == [doubled[0]]
    assert not matching(scoreName="review", minScore=0.2, maxScore=0.8)
    assert not matching(shadow=False) | matching(since="2999-01-01T00:00:00Z")
    for field in ("workflow", "app", "scoreName", "eventId", "replayOf", "suiteRunId", "session"):
        assert not matching(**{field: AWKWARD})
    with pytest.raises(Invalid, match="scoreName"):
        host("list_runs", minScore=1)


@pytest.mark.slow
def test_each_annotation_is_its_own_row_and_is_human_unless_told(host):
    (run_id,) = host.evaluate(host.numbers(1), "square")
    made = [
        host("score_run", id=run_id, name="match", value=True, comment=AWKWARD),
        host("score_run", id=run_id, name="match", value=0, source="llm-judge"),
    ]
    inline, *annotations = host("list_scores", id=run_id)
    assert annotations == made
    assert [score["source"] for score in (inline, *made)] == ["code", "human", "llm-judge"]
    assert host("get_flow_run", id=run_id)["scoreCount"] == 3
    for wrong in ({}, {"value": "1"}, {"value": 2, "dataType": "boolean"}):
        with pytest.raises(Invalid) as refused:
            host("score_run", id=run_id, name="review", **wrong)
        assert refused.value.details[0]["path"].startswith("value")


def test_two_runs_are_aligned_by_step_and_score(host):
    dataset = host.numbers(3)
    (base,), (candidate,) = host.evaluate(dataset, "double"), host.evaluate(dataset, "square")

    def changes(left, right):
        steps = host("compare_runs", id=left, **{"with": right})["steps"]
        return [(step["name"], step["change"]) for step in steps]

    assert changes(base, candidate) == [("check", "added"), ("double", "changed")]
    assert changes(candidate, base) == [("check", "removed"), ("double", "changed")]
    assert changes(base, base) == [("double", "same")]
    scores = host("compare_runs", id=base, **{"with": candidate})["scores"]
    assert {s["name"]: s["delta"] for s in scores} == {"match": -1, "size": None, "tone": None}


def test_a_suites_runs_are_listed_with_the_rest(host):
    case = {"name": "one", "input": {"variables": {"input": "hi"}}}
    case["expect"] = [{"kind": "contains", "value": "hi"}]
    definition = {"name": "greets", "target": {"flow": "echo"}, "cases": [case]}
    suite_id = host("ensure_suite", name="greets", definition=definition)["suiteId"]
    suite_run = host("run_eval", suiteId=suite_id)["runId"]
    (run,) = host("list_runs", suiteRunId=suite_run)["runs"]
    assert (run["case"], run["status"], run["result"]) == ("one", "succeeded", "hi")
    assert host.listed(kind="suite", verdict="passed") == [run["id"]]
    assert host.listed(kind="live") == host.listed(verdict="failed") == []


def test_another_accounts_ids_and_impossible_ones_are_not_found(host):
    dataset = host.numbers(1)
    (run_id,) = host.evaluate(dataset, "double")
    set_id = host("list_eval_runs", id=dataset)[0]["id"]
    host.caller = Caller(account="other")
    assert host.listed() == host("list_datasets") == []
    for operation, known, request in [
        ("get_flow_run", run_id, {}),
        ("list_steps", run_id, {}),
        ("list_scores", run_id, {}),
        ("score_run", run_id, {"name": "review", "value": 1}),
        ("compare_runs", run_id, {"with": run_id}),
        ("get_dataset", dataset, {}),
        ("add_dataset_item", dataset, {"input": 1}),
        ("list_dataset_items", dataset, {}),
        ("run_dataset_eval", dataset, {"workflow": "double"}),
        ("list_eval_runs", dataset, {}),
        ("compare_eval_sets", dataset, {}),
        ("get_eval_set", set_id, {}),
    ]:
        for given in (known, AWKWARD):
            with pytest.raises(NotFound):
                host(operation, id=given, **request)


def test_an_item_may_list_several_right_answers(host):
    dataset = host.dataset([{"input": {"n": n}, "expected": {"anyOf": [2, 4]}} for n in (1, 2, 3)])
    host.evaluate(dataset, "double")
    match = host("list_eval_runs", id=dataset)[0]["scores"][0]
    assert (match["name"], match["avg"]) == ("match", pytest.approx(2 / 3))


def test_items_are_compared_by_their_errors_and_deciding_scores(host):
    dataset = host.numbers(0, 2, 3)
    doubled, squared = host.evaluate(dataset, "double"), host.evaluate(dataset, "square")
    host("add_dataset_item", id=dataset, input={"n": 5}, expected=10)
    again = host.evaluate(dataset, "double")
    newest, middle, oldest = (each["id"] for each in host("list_eval_runs", id=dataset))

    def changes(base, candidate, **request):
        both = host("compare_eval_sets", id=dataset, base=base, candidate=candidate, **request)
        return [(item["position"], item["change"]) for item in both["items"]]

    # The item 2 squares to what is expected, but has lost the scores that it had.
    assert changes(oldest, middle) == [(0, "worse"), (2, "worse"), (1, "changed")]
    assert changes(oldest, middle, score="match") == [(0, "worse"), (2, "worse")]
    assert changes(oldest, middle, limit=1, offset=1) == [(2, "worse")]
    assert changes(oldest, middle, score="size") == [
        (0, "worse"),
        (1, "undecided"),
        (2, "undecided"),
    ]
    assert changes(middle, newest, limit=3) == [(0, "better"), (2, "better"), (1, "changed")]
    host("score_run", id=again[0], name="size", value=-1)
    host("score_run", id=doubled[1], name="review", value=1)
    assert changes(oldest, newest) == [(0, "changed"), (3, "unpaired")]
    assert changes(oldest, newest, score="size") == [(0, "worse"), (3, "unpaired")]
    assert changes(oldest, newest, change="same") == [(1, "same"), (2, "same")]
    with pytest.raises(Invalid, match="match"):
        changes(oldest, newest, score="mach")

    place = host("get_flow_run", id=squared[2])["dataset"]
    assert (place["previousRunId"], place["nextRunId"]) == (doubled[2], again[2])
    assert host("get_flow_run", id=again[3])["dataset"]["previousRunId"] is None

    host.service.queue = HeldQueue()
    host.evaluate(dataset, "double")
    assert host("compare_eval_sets", id=dataset)["itemCounts"]["undecided"] == 4


def test_a_name_keeps_its_type_and_only_an_annotation_is_removed(host):
    (run_id,) = host.evaluate(host.numbers(1), "double")
    own = host("list_scores", id=run_id)
    for mixed in ({"name": "size", "stringValue": "bad"}, {"name": "tone", "value": 1}):
        with pytest.raises(Invalid, match="give its type"):
            host("score_run", id=run_id, **mixed)
    meant = host("score_run", id=run_id, name="size", stringValue="bad", dataType="categorical")
    (listed,) = host("list_runs", scoreName="size")["runs"]
    assert listed["scoreValues"] == [2, "bad"]
    with pytest.raises(Invalid, match="part of the run's record"):
        host("delete_score", id=run_id, scoreId=own[0]["id"])
    host.caller = Caller(account="other")
    with pytest.raises(NotFound):
        host("delete_score", id=run_id, scoreId=meant["id"])
    host.caller = Caller()
    assert host("delete_score", id=run_id, scoreId=meant["id"]) == meant
    assert host("list_scores", id=run_id) == own
