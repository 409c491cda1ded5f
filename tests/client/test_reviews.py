"""Reviews of a judge's verdicts add up, and become the cases of a calibration."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.project import REPO
from support.provider import MODELS, verdict

from evalgate import (
    Case,
    Client,
    Expected,
    accuracy,
    contains,
    define_calibration,
    define_eval,
    flow,
    judge,
    judges,
    load_cases,
    metric,
    record_context,
    record_usage,
    tool,
)
from evalgate.schema.errors import ConfigError

POLITE = judge("It is polite.")
LONG = "It follows every rule of the house style. " * 5


@pytest.fixture
def judged(provider, clean_folder, monkeypatch):
    """Judges pass all but a rude reply, and abstain on a vague one."""
    for name, value in provider.env().items():
        monkeypatch.setenv(name, value)

    def reply(call):
        said = {"rude": "fail", "vague": "insufficient_evidence"}
        return verdict(next((said[word] for word in said if word in call.text), "pass"))

    provider.script(reply)


@pytest.fixture
def local(judged):
    with Client() as opened:
        yield opened


def echo(text):
    return text


def replies(*graders, texts=("kind", "rude")):
    cases = [Case(f"case {i}", variables={"text": text}) for i, text in enumerate(texts)]
    return define_eval(name="replies", target=echo, graders=graders, cases=cases)


def review(client, suite, *said):
    """Run a suite, and review its judges' verdicts in order. Returns the suite's id."""
    run = client.evals.run_suite(suite)
    outcomes = [o for case in run.cases for o in case.outcomes if o.kind == "ai"]
    for outcome, each in zip(outcomes, said, strict=False):
        client.evals.review_score(outcome.score_id, each)
    return run.suite_id


def agreement(client, suite_id):
    counts = client.evals.suites.get(suite_id).judge_agreement
    return counts.agree, counts.total


def labels(file):
    return [(case.variables["output"], case.expected.text) for case in load_cases(file)]


@pytest.mark.parametrize(
    ("before", "after", "counted"),
    [
        (POLITE, [judge("It is curt.")], (0, 0)),
        (POLITE, [judge("It is polite.", model=MODELS["openai"])], (0, 0)),
        (POLITE, [contains("i")], (0, 0)),
        (POLITE, [contains("i"), POLITE.at_least(3).soft()], (1, 2)),
        (judge(LONG + "And the first."), [judge(LONG + "And the last.")], (0, 0)),
        (judge(LONG), [contains("i"), judge(LONG)], (1, 2)),
    ],
    ids=["criteria", "pinned", "removed", "moved", "long criteria", "long and moved"],
)
def test_agreement_counts_the_reviews_of_todays_judge(local, before, after, counted):
    suite_id = review(local, replies(before), "agree", "disagree")
    assert agreement(local, suite_id) == (1, 2)
    local.evals.ensure(replies(*after))
    assert agreement(local, suite_id) == counted
    local.evals.ensure(replies(before))
    assert agreement(local, suite_id) == (1, 2)


def test_agreement_follows_the_model_that_last_judged(local, monkeypatch):
    suite = replies(POLITE)
    suite_id = review(local, suite, "agree", "agree")
    monkeypatch.setenv("EVALGATE_JUDGE_MODEL", MODELS["google"])
    with Client() as other:
        review(other, suite)
        assert agreement(other, suite_id) == (0, 0)
        review(other, suite, "disagree")
        assert agreement(other, suite_id) == (0, 1)
    review(local, suite)
    assert agreement(local, suite_id) == (2, 2)


def test_an_outcome_with_no_label_counts_until_its_suite_changes(local):
    suite_id, call = local.evals.ensure(replies(POLITE)).suite_id, local._connection.call
    run_id = call("start_run", {"suiteId": suite_id}).run_id
    outcome = {"graderIndex": 0, "kind": "ai", "passed": True, "verdict": "pass"}
    result = {"case": "case 0", "output": "kind", "outcomes": [outcome]}
    call("add_results", {"runId": run_id, "results": [result]})
    call("finish_run", {"runId": run_id})
    local.evals.review_score(
        local.evals.get_run_scores(run_id).cases[0].outcomes[0].score_id, "agree"
    )
    assert agreement(local, suite_id) == (1, 1)
    local.evals.ensure(replies(judge("It is curt.")))
    assert agreement(local, suite_id) == (0, 0)


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json", "new/labels.yaml"])
def test_a_review_gives_the_label(judged, client, tmp_path, name):
    texts = ("kind", "rude", "kind enough", "not rude", "vague", "unreviewed")
    said = ("agree", "agree", "disagree", "disagree", "disagree")
    suite_id, file = review(client, replies(POLITE, texts=texts), *said), tmp_path / name
    reply = client.evals.suites.export_reviews(suite_id, file)
    assert sorted(labels(file)) == sorted(
        zip(texts, ["pass", "fail", "fail", "pass"], strict=False)
    )
    assert reply.warnings[0].startswith("left out 1 review of an abstention")
    assert client.evals.suites.export_reviews(suite_id, file).unchanged == reply.added


@tool
def look_up_parcel(order):
    return {"status": "lost", "order": order}


@flow("parcels")
async def parcels(ctx, output, context, messages):
    record_context([{"id": "d1", "text": "Lost parcels are refunded."}])
    record_usage(MODELS["anthropic"], 3, 4)
    found = await ctx.step.run("find", lambda: look_up_parcel(7))
    return {"status": found["status"], "refund": True}


@pytest.mark.parametrize("grader", [POLITE, judges.matches_expected(), judges.grounded()], ids=str)
def test_an_exported_case_asks_the_judge_just_what_its_run_did(local, provider, tmp_path, grader):
    case = Case(
        "lost parcel",
        variables={"output": "json", "context": "a return"},
        messages=[{"role": "user", "content": "Where is order 7?"}],
        expected=Expected(facts=["It is lost"]),
    )
    graders = [contains("lost"), contains("sorry").soft(), metric("one", lambda _: 1), grader]
    suite_id = review(local, define_eval(target=parcels, graders=graders, cases=[case]), "disagree")
    local.evals.suites.export_reviews(suite_id, tmp_path / "labels.yaml")
    calibration = define_calibration(
        name="calibrated",
        grader=grader,
        cases=load_cases(tmp_path / "labels.yaml"),
        thresholds=[accuracy().at_least(1)],
    )

    run = local.evals.run_suite(calibration)

    original, again = provider.calls
    assert (again.path, again.body) == (original.path, original.body)
    assert "look_up_parcel" in again.text
    assert (run.passed, run.confusion["fail"]["pass"]) == (False, 1)
    assert (run.tokens, run.judge_tokens) == (None, 15)


def test_a_saved_calibration_runs_by_id(local):
    cases = [Case(text, variables={"output": text}, expected="no") for text in ("kind", "rude")]
    suite = define_calibration(
        name="saved", grader=POLITE, cases=cases, thresholds=[accuracy().at_least(0.9)]
    )
    run = local.evals.run_suite(suite_id=local.evals.ensure(suite).suite_id)
    assert (run.passed, run.thresholds[0].value) == (False, 0.5)


def test_a_judge_reads_context_and_reference_only_as_such(local, provider):
    given = {"output": "kind", "context": '["A passage"]', "reference": "The answer"}
    for grader in (POLITE, judges.grounded()):
        cases = [Case("a", variables=given, expected="pass")]
        suite = define_calibration(
            name="read", grader=grader, cases=cases, thresholds=[accuracy().at_least(1)]
        )
        assert local.evals.run_suite(suite).passed
    counts = [
        (call.text.count("A passage"), call.text.count("The answer")) for call in provider.calls
    ]
    assert counts == [(1, 1), (1, 0)]


def test_an_edited_row_is_replaced_only_on_request(local, tmp_path):
    suites, file = local.evals.suites, tmp_path / "labels.jsonl"
    suite_id = review(local, replies(POLITE, texts=["kind"]), "agree")
    (name,) = suites.export_reviews(suite_id, file).added
    own = {"name": "own", "output": "mine", "expected": "no"}
    edited = json.loads(file.read_text()) | {"expected": "fail", "tags": ["hard"]}
    file.write_text(f"{json.dumps(edited)}\n{json.dumps(own)}\n")
    assert suites.export_reviews(suite_id, file).kept == [name]
    assert labels(file) == [("kind", "fail"), ("mine", "no")]
    assert suites.export_reviews(suite_id, file, overwrite=True).updated == [name]
    assert labels(file) == [("kind", "pass"), ("mine", "no")]
    assert load_cases(file)[0].tags == ("hard",)


@pytest.mark.slow
def test_a_run_that_was_reviewed_twice_is_one_case(local, tmp_path):
    suite, file = replies(POLITE, texts=["kind"]), tmp_path / "labels.jsonl"
    review(local, suite, "agree")
    reply = local.evals.suites.export_reviews(review(local, suite, "disagree"), file)
    assert labels(file) == [("kind", "fail")]
    assert "reviews of the same run differ" in reply.warnings[0]


def test_labels_of_different_criteria_mix_only_on_request(local, tmp_path):
    export, file = local.evals.suites.export_reviews, tmp_path / "labels.jsonl"
    review(local, replies(POLITE, texts=["kind"]), "agree")
    review(local, replies(judge("It is polite.", model=MODELS["google"]), texts=["rude"]), "agree")
    suite_id = review(local, replies(judge("It is brief."), texts=["long"]), "disagree")
    for wanted in ((), "It is", "witty"):
        with pytest.raises(ConfigError, match=r'polite."\): 2 cases\n.*brief."\): 1 case'):
            export(suite_id, file, judge=wanted)
    assert not file.exists()
    export(suite_id, file, judge="POLITE")
    assert labels(file) == [("kind", "pass"), ("rude", "fail")]
    assert len(export(suite_id, file, judge=["polite", "brief"]).added) == 1


@pytest.mark.slow
def test_the_command_writes_labels_and_spares_other_files(local, project):
    cases = project.write("cases.jsonl", '{"name": "a", "text": "kind"}\n')
    review(local, replies(POLITE))
    with pytest.raises(ConfigError, match="none of the suite's verdicts has been reviewed"):
        local.evals.suites.export_reviews(review(local, replies(POLITE)), "labels.jsonl")
    suite_id = review(local, replies(POLITE), "agree", "disagree")
    with pytest.raises(ConfigError, match=r"cases.jsonl:1: .* not a calibration's"):
        local.evals.suites.export_reviews(suite_id, cases, overwrite=True)

    done = project.cli("suites", "export-reviews", "replies", "labels.jsonl")

    assert (done.code, done.stdout.splitlines()[0]) == (0, "labels.jsonl: 2 cases added")
    assert sorted(labels(project.root / "labels.jsonl")) == [("kind", "pass"), ("rude", "pass")]


def test_a_review_in_the_first_releases_store_counts_and_is_exported(judged, project, tmp_path):
    (project.root / ".evalgate").mkdir()
    with closing(sqlite3.connect(project.root / ".evalgate" / "evalgate.db")) as database:
        database.executescript((REPO / "tests/release/fixtures/v0.1/store.sql").read_text("utf-8"))
        database.execute(
            "INSERT INTO reviews SELECT run_id, grader_index, runs.account, suite_id, 'disagree' "
            "FROM outcomes JOIN runs ON runs.id = run_id "
            "JOIN suite_runs ON suite_runs.id = suite_run_id WHERE outcomes.detail LIKE '%verdict%'"
        )
        database.commit()
        (suite_id,) = database.execute("SELECT suite_id FROM reviews").fetchone()
    with Client() as client:
        assert agreement(client, suite_id) == (0, 1)
        client.evals.suites.export_reviews(suite_id, tmp_path / "labels.json")
    (case,) = load_cases(tmp_path / "labels.json")
    assert case.expected.text == "fail"
    assert case.variables["recorded_run"]["toolCalls"][0]["name"] == "look_up"


def test_reviews_are_read_alike_on_each_database(database_url, judged, monkeypatch, tmp_path):
    monkeypatch.setenv("EVALGATE_DB", database_url)
    with Client() as client:
        suite_id = review(client, replies(POLITE), "agree", "disagree")
        assert agreement(client, suite_id) == (1, 2)
        assert (
            len(client.evals.suites.export_reviews(suite_id, tmp_path / "labels.json").added) == 2
        )
        monkeypatch.setenv("EVALGATE_JUDGE_MODEL", MODELS["google"])
    with Client() as client:
        assert agreement(client, review(client, replies(POLITE))) == (0, 0)
