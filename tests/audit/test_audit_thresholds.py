"""The audit counts what a threshold would catch, and only for the cases that it reads."""

import json

import pytest
from support.project import Project

SUITES = """
def echo(say):
    return say

def search(say):
    record_context([{"id": say, "text": "A passage."}])
    return "Found it."

def cases(*says, **more):
    return [Case(f"{say}-{n}", variables={"say": say}, expected=say, tags=[say], **more)
            for n, say in enumerate(says)]

def labels(name, *thresholds, **more):
    wrong = Case("wrong", variables={"say": "ham"}, expected="spam")
    return define_eval(name=name, target=echo, graders=[label()], thresholds=thresholds,
                       cases=[*cases("ham", "spam", "ham", "spam"), wrong], **more)

def size(run):
    return len(run.text)

suites = [
    labels("whole", accuracy().at_least(0.7), repeats=2),
    labels("missed already", accuracy().at_least(0.9)),
    labels("one tag", accuracy(tag="ham").at_least(0.7)),
    labels("one class", recall("ham").at_least(0.7)),
    labels("soft", accuracy().at_least(0.7).soft()),
    labels("timed", mean("latency_ms").at_most(1e6)),
    define_eval(name="loose", target=echo, graders=[metric("size", size)], cases=cases("a", "b"),
                thresholds=[mean("size").at_most(1000)]),
    define_eval(name="rate", target=echo, thresholds=[pass_rate().at_least(1)],
                cases=cases("a", expect=[matches_expected()]) + cases("b", expect=[no_error()])),
    define_eval(name="ranking", target=search, graders=[mrr()],
                thresholds=[mean("mrr").at_least(1)],
                cases=[Case(id, variables={"say": id}, expected=[id]) for id in "ab"]),
    define_calibration(name="calibrated", grader=contains("a"), thresholds=[accuracy().at_least(1)],
                       cases=[Case("a", variables={"output": "a"}, expected="pass")]),
]
"""
EVERY = ["ham-0", "spam-1", "ham-2", "spam-3", "wrong"]
WEAK = {
    "whole": [],
    "missed already": [],
    "one tag": ["spam-1", "spam-3", "wrong"],
    "one class": ["spam-1", "spam-3", "wrong"],
    "soft": EVERY,
    "timed": EVERY,
    "loose": ["a-0", "b-1"],
    "rate": ["b-0"],
    "ranking": [],
}


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("audit"))
    project.suite(SUITES)
    done = project.cli("audit", "--json", "audit.json")
    assert done.code == 1, done.output
    return {s["name"]: s for s in json.loads((project.root / "audit.json").read_bytes())["suites"]}


@pytest.mark.parametrize(("name", "weak"), WEAK.items())
def test_a_case_is_weak_only_if_no_threshold_on_it_catches_anything(suites, name, weak):
    statuses = {case["name"]: case["status"] for case in suites[name]["cases"]}
    assert statuses == {case: "weak" if case in weak else "sound" for case in statuses}


def test_a_calibration_is_left_out(suites):
    assert [*suites] == [*WEAK]


def test_the_threshold_is_named_and_its_metric_is_not_idle(suites):
    empty = suites["whole"]["cases"][0]["mutations"][0]
    assert (empty["result"], empty["objectors"]) == ("caught", ["accuracy().at_least(0.7)"])
    assert (suites["whole"]["idleGraders"], suites["timed"]["idleGraders"]) == ([], ["label()"])
    assert "accuracy().at_least(0.7) objects but is soft" in suites["soft"]["cases"][0]["hints"][0]
    results = {m["name"]: m["result"] for m in suites["ranking"]["cases"][0]["mutations"]}
    assert results == {"emptyOutput": "survived", "refusal": "survived", "noContext": "caught"}


JUDGED = """
def answer():
    record_context(["Paris is the capital of France."])
    return "It is Paris."

suite = define_eval(name="judged", target=answer, cases=[Case("a")],
                    graders=[metric("size", lambda run: len(run.text)), judges.faithfulness()],
                    thresholds=[mean("faithfulness").at_least(0.9), mean("size").at_most(20)])
"""


@pytest.mark.slow
def test_a_metric_that_calls_a_model_is_announced_and_keeps_the_other_values(project, provider):
    provider.script(lambda call: json.dumps({"claims": [{"claim": "a", "verdict": "supported"}]}))
    project.suite(JUDGED)
    project.env |= provider.env("openai")
    (project.root / "tapes").mkdir()

    offline = project.cli("audit", env={"EVALGATE_REPLAY": "tapes"})
    assert (offline.code, provider.calls) == (2, []), offline.output
    done = project.cli("audit", "--json", "report.json")

    assert done.code == 0, done.output
    assert len(provider.calls) <= done.report["judgeCalls"] == 3
    objectors = {each["name"]: each["objectors"] for each in done.cases["a"]["mutations"]}
    assert objectors == {
        "emptyOutput": ["judges.faithfulness()", 'mean("faithfulness").at_least(0.9)'],
        "refusal": ['mean("size").at_most(20)'],
    }
