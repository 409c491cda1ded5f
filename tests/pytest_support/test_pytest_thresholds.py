"""A threshold is a test of its own under `pytest --evalgate`."""

from xml.etree import ElementTree

import pytest

SUITE = """
    def classify(name, said):
        with open("log", "a") as log:
            print(name, file=log)
        return said

    ROWS = [("a", "fine", "fine"), ("b", "fine", "fine"), ("c", "fine", "fraud"), ("d", "", "fine")]
    suite = define_eval(
        name="cards",
        target=classify,
        graders=[label(), length(min_chars=1)],
        min_score=0.5,
        cases=[
            Case(f"row_{name}", variables={"name": name, "said": said}, expected=truth,
                 tags=["slow"])
            for name, said, truth in ROWS
        ],
        thresholds=[
            accuracy().at_least(0.5),
            recall("fraud").at_least(0.9),
            f1().at_least(0.99).soft(),
        ],
    )
"""
ACCURACY, RECALL, F1 = (
    "accuracy().at_least(0.5)",
    'recall("fraud").at_least(0.9)',
    "f1().at_least(0.99)",
)
NODE = "smoke_eval.py::cards::"
CASES = {"row_a": "passed", "row_b": "passed", "row_c": "passed", "row_d": "skipped"}
WHOLE = CASES | {ACCURACY: "passed", RECALL: "failure", F1: "passed"}
ONLY_C = {"row_c": "passed", ACCURACY: "failure", RECALL: "failure", F1: "passed"}
# The flags, the exit code, each test's outcome, and the cases whose target ran.
SELECTIONS = {
    "xdist": (["-p", "xdist", "-n2"], 1, WHOLE, "abcd"),
    "xdist and keyword": (["-p", "xdist", "-n2", "-k", "row_c"], 1, ONLY_C, "c"),
    "keyword": (["-k", "row_c"], 1, ONLY_C, "c"),
    "a case's node": ([f"{NODE}row_c"], 1, ONLY_C, "c"),
    "class left out": (
        ["-k", "row_a"],
        0,
        {"row_a": "passed", ACCURACY: "passed", RECALL: "skipped", F1: "passed"},
        "a",
    ),
    "a threshold's node": (
        [NODE + RECALL, f"{NODE}row_a"],
        1,
        {"row_a": "passed", RECALL: "failure"},
        "abcd",
    ),
    "a threshold's keyword": (["-k", "accuracy"], 0, {ACCURACY: "passed"}, "abcd"),
    "every case excluded": (["-k", "not slow"], 5, {}, ""),
    "deselected": (
        ["--deselect", f"{NODE}recall"],
        0,
        CASES | {ACCURACY: "passed", F1: "passed"},
        "abcd",
    ),
}


@pytest.fixture
def run(project):
    project.suite(SUITE)
    project.env |= {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "evalgate.pytest_plugin",
    }

    def run(*args, **options):
        log = project.write("log", "")
        done = project.cli("--evalgate", "--junitxml=junit.xml", *args, program="pytest", **options)
        tests = ElementTree.parse(done.root / "junit.xml").iter("testcase")
        outcomes = {test.get("name"): test[0].tag if len(test) else "passed" for test in tests}
        return done, outcomes, "".join(sorted(log.read_text().split()))

    return run


@pytest.mark.slow
def test_a_missed_threshold_fails_its_own_test_and_no_case(run):
    done, outcomes, ran = run()

    assert (done.code, outcomes, ran) == (1, WHOLE, "abcd"), done.output
    assert f"FAIL smoke_eval.py:21  cards › {RECALL}" in done.stdout
    assert f"WARN smoke_eval.py:22  cards › {F1}" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "code", "wanted", "cases"), SELECTIONS.values(), ids=SELECTIONS)
def test_thresholds_follow_the_selection(run, flags, code, wanted, cases):
    done, outcomes, ran = run(*flags)
    assert (done.code, outcomes, ran) == (code, wanted, cases), done.output


@pytest.mark.slow
def test_a_threshold_that_failed_last_is_run_again_on_every_case(run):
    _, outcomes, _ = run(env={"EVALGATE_STRICT": "1"})
    assert outcomes[F1] == "failure"

    done, outcomes, ran = run("--lf")

    assert (done.code, outcomes, ran) == (1, {RECALL: "failure", F1: "passed"}, "abcd"), done.output


@pytest.mark.slow
def test_a_score_that_no_run_gives_fails_its_threshold(run, project):
    project.suite("""
        @flow("scoring")
        async def scoring(ctx):
            await ctx.score("depth", 1)

        suite = define_eval(target=scoring, cases=[Case("a", expect=[no_error()])],
                            thresholds=[mean(name).at_least(1) for name in ("depth", "dept")])
    """)
    done, outcomes, _ = run()
    assert [*outcomes.values()] == ["passed", "passed", "failure"], done.output
