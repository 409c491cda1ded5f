"""A calibration gates a grader on how it agrees with people's labels."""

import pytest
from support.project import shared_file
from support.provider import MODELS, Fail, verdict

LABELS = """\
name,question,output,expected
good-1,Where is it?,kind words,PASS
bad-1,Where is it?,kind words,no
bad-2,Where is it?,rude words,0
bad-3,Where is it?,vague words,false
"""
JUDGED = f"""
suite = define_calibration(
    name="polite",
    grader=judge("It is polite.", model={MODELS["openai"]!r}),
    cases=load_cases("labels.csv"),
    thresholds=[recall("fail").at_least(BOUND)],
)
"""


def reply(call):
    said = {"rude": "fail", "vague": "insufficient_evidence"}
    given = next((said[word] for word in said if f"{word} words" in call.text), "pass")
    return verdict(given, reasoning=f"The judge's case for {given}.")


@pytest.fixture
def judged(project, provider):
    provider.script(reply)
    project.env |= provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"}
    project.write("labels.csv", LABELS)
    return lambda bound: project.suite(JUDGED.replace("BOUND", str(bound)))


def confusion(suite):
    rows = suite["confusion"].items()
    return {(human, said): count for human, row in rows for said, count in row.items() if count}


@pytest.mark.slow
def test_a_judge_is_gated_on_labels_that_it_never_sees(project, provider, judged):
    judged(0.9)
    done = project.gate("--markdown", "report.md", "--html", "report.html")

    (suite,) = done.report["suites"]
    assert done.code == 1, done.output
    assert confusion(suite) == {
        ("pass", "pass"): 1,
        ("fail", "pass"): 1,
        ("fail", "fail"): 1,
        ("fail", "insufficient_evidence"): 1,
    }
    assert suite["thresholds"][0]["value"] == pytest.approx(1 / 3)
    assert (suite["tokens"], suite["judgeTokens"]) == (None, 60)
    for text in (
        done.stdout,
        *((project.root / f"report.{e}").read_text() for e in ("md", "html")),
    ):
        assert "case for pass" in text
        assert "case for insufficient" in text
    # Two cases that differ only in their names and labels.
    first, second = (call for call in provider.calls if "kind words" in call.text)
    assert first.body == second.body
    assert (first.text.count("kind words"), first.text.count("Where is it?")) == (1, 1)


@pytest.mark.slow
def test_an_outage_is_undecided_and_no_label(project, provider, judged):
    judged(0.3)
    provider.script(lambda call: Fail(503) if "rude" in call.text else reply(call))
    done = project.gate()

    (suite,) = done.report["suites"]
    assert (done.code, done.statuses["bad-2"]) == (3, "undecided"), done.output
    assert suite["thresholds"][0]["status"] == "undecided"
    assert sum(confusion(suite).values()) == 3


@pytest.mark.slow
def test_the_judge_is_recorded_replayed_and_budgeted(project, provider, judged):
    judged(0.3)
    assert project.gate("--record", "tapes", "--require-verdicts", "--strict").code == 0
    assert (project.gate("--replay", "tapes").code, len(provider.calls)) == (0, 4)
    done = project.gate("--max-cost", "0.0000001", "--concurrency", "1")
    assert (done.code, len(provider.calls)) == (3, 5), done.output
    audited = project.cli("audit")
    assert ("is a calibration" in audited.output, len(provider.calls)) == (True, 5), audited.output


OTHERS = """
def sees_the_run(run):
    assert (run.expected, run.context) == ("Paris", ["It is Paris."])
    assert run.variables == {"reference": "Paris", "context": ["It is Paris."]}
    assert run.messages[0]["content"] == "Which city?"
    return run.output == "Paris"

def by_flow(criteria, caseName, expected, transcript):
    return {"reasoning": "Read.", "verdict": "fail" if "Lyon" in transcript else "pass"}

given = {"reference": "Paris", "context": ["It is Paris."]}
asked = [{"role": "user", "content": "Which city?"}]
cases = [
    Case(output, variables={"output": output, **given}, messages=asked, expected=label)
    for output, label in [("Paris", True), ("Lyon", False)]
]
graders = {
    "check": check(sees_the_run),
    "built in": matches_expected(),
    "metric": metric("letters", lambda run: len(run.text)).at_least(5),
    "flow": judge("It is right.", judge_flow_id="by_flow").at_least(1),
    "crash": check(lambda run: 1 / 0),
}
suites = [
    define_calibration(name=name, grader=grader, cases=cases, thresholds=[kappa().at_least(1)])
    for name, grader in graders.items()
]
"""


@pytest.mark.slow
def test_any_grader_with_a_verdict_can_be_calibrated(project):
    project.suite(OTHERS)
    done = project.gate(stored=True)

    suites = {suite["name"]: suite for suite in done.report["suites"]}
    assert done.code == 3, done.output
    assert suites.pop("crash")["thresholds"][0]["status"] == "undecided"
    for suite in suites.values():
        assert confusion(suite) == {("pass", "pass"): 1, ("fail", "fail"): 1}, suite["name"]
    assert len(suites) == 4


PANDALM = """
suite = define_calibration(
    name="pandalm",
    grader=check(lambda run: run.output == "pass"),
    cases=[case for case in load_cases(PATH) if case.variables["output"] != "unusable"],
    thresholds=[accuracy().at_least(0.78), kappa().at_least(0.6)],
)
"""


@pytest.mark.slow
def test_gpt_35_agrees_with_pandalms_annotators_as_published(project):
    project.suite(PANDALM.replace("PATH", repr(str(shared_file("data/pandalm-labels.csv")))))
    done = project.gate()

    (suite,) = done.report["suites"]
    assert done.code == 1, done.output
    assert suite["confusion"] == {
        "pass": {"pass": 332, "fail": 84},
        "fail": {"fail": 430, "pass": 128},
    }
    found = [(round(each["value"], 6), each["status"]) for each in suite["thresholds"]]
    assert found == [(0.782341, "passed"), (0.561134, "failed")]
