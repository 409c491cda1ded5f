"""What a baseline may excuse, and what it may not."""

import json
import random
from dataclasses import replace

import pytest

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.policy import error_type
from evalgate.gate.verdict import Baseline, Policy, decide, decide_suite
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult


def graded(*held):
    return RunResult([Outcome(n, "code", "check", "gate", each) for n, each in enumerate(held)])


RUNS = {
    "P": graded(True, True),
    "F": graded(False, True),
    "B": graded(False, False),
    "T": RunResult(error="timed out after 1 s; raise --timeout if it needs longer"),
    "E": RunResult(error="NameError: new bug"),
    "U": RunResult(undecided="down"),
}


def suite(words, name="bot", added=0, **options):
    """A word a case, and a letter a run. The last `added` cases come from the store."""
    words = words.split()
    cases = [
        CaseResult(str(n), f"{name} {n}", attempts=[RUNS[letter] for letter in word])
        for n, word in enumerate(words)
    ]
    for case in cases[len(cases) - added :]:
        case.added = True
    return SuiteResult(name, "flow", cases, repeats=len(words[0]), **options)


def against(before, after, selected=None, **options):
    baseline = Baseline(before, False, "base.json")
    return decide(Results(after, selected=selected), Policy(baseline=baseline, **options))


def of_ten(passes, rest="F"):
    return ("P" * passes).ljust(10, rest) + " "


def drawn(rng, cases, repeats, chance):
    runs = ("".join("FP"[rng.random() < chance] for _ in range(repeats)) for _ in range(cases))
    return " ".join(runs)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (of_ten(9), of_ten(0), 1),
        (of_ten(9), of_ten(4), 1),
        (of_ten(9), of_ten(5), 0),
        (of_ten(9, "T"), of_ten(0, "T"), 1),
        (of_ten(9), "F" + "U" * 9, 3),
        ("PPPPPPPPPB", "PPPPPPPPFU", 0),
        ("FFFFFFFFFB", "B" * 10, 1),
        ("FFFFFFFFFB", "FFFFFFFFBB", 0),
        (of_ten(9) * 50, of_ten(0) + of_ten(9) * 49, 1),
        (of_ten(9) * 50, of_ten(3) + of_ten(9) * 49, 1),
        (of_ten(5) * 50, of_ten(0) + of_ten(5) * 49, 0),
        (of_ten(8) * 20, of_ten(5) * 20, 1),
    ],
    ids=lambda value: str(value)[:22],
)
def test_a_known_failure_is_excused_only_while_its_fall_is_within_chance(before, after, code):
    verdict = against([suite(of_ten(10) + before)], [suite(of_ten(10) + after)])
    assert verdict.exit_code == code
    assert ("1" in verdict.suites[0].comparison.regressed) == (code == 1)


def test_min_passes_decides_which_cases_are_known_failures():
    def code(before, after):
        old, new = (suite(of_ten(10) + of_ten(n), min_passes=8) for n in (before, after))
        return against([old], [new]).exit_code

    assert [code(7, 6), code(7, 0), code(8, 7), code(10, 8)] == [0, 1, 1, 0]
    lowered = against([suite(of_ten(7))], [suite(of_ten(2), min_passes=1)])
    assert lowered.suites[0].comparison.fixed == []


@pytest.mark.slow
def test_many_unchanged_flaky_cases_seldom_block():
    rng = random.Random(0)
    runs = ([suite(of_ten(10) + drawn(rng, 30, 10, 0.4))] for _ in range(120))
    fallen = [against(before, next(runs)).suites[0].comparison.fallen for before in runs]
    assert sum(map(bool, fallen)) <= 0.05 * len(fallen)


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("KeyError: 'a'", "KeyError: 'b'", True),
        ("KeyError", "KeyError: 'b'", True),
        ("KeyError: 'a'", "ValueError: 'a'", False),
        ("S3Error: denied", "S4Error: denied", False),
        ("timed out after 0.5 s; raise it", "timed out after 60 s; raise it", True),
        ("timed out after 0.5 s; raise it", "NameError: timed out after 0.5 s", False),
        ("called exit(1)", "called exit('no key')", True),
        ("http://127.0.0.1:81/a answered 500: x", "http://127.0.0.1:92/a answered 500: y", True),
        ("http://127.0.0.1:81/a answered 500: x", "http://127.0.0.1:81/a answered 404: x", False),
        ('the model replied "No. Sorry"', 'the model replied "It\'s: \\"so\\""', True),
        ("the reply in 'a' was cut off", "the reply in 'a' was refused", False),
    ],
)
def test_errors_have_a_type(before, after, same):
    assert (error_type(before) == error_type(after)) == same


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [("P T", "P T", 0), ("P T", "P E", 1), ("P E", "P T", 1), ("PP TT", "PP TE", 1)],
)
def test_an_error_excuses_only_its_own_type(before, after, code):
    assert against([suite(before)], [suite(after)]).exit_code == code


def test_one_failed_assertion_excuses_no_other():
    def asserting(label):
        result = suite("P P")
        result.cases[1].attempts = [RunResult([Outcome(2, "assert", label, "gate", False)])]
        return [result]

    assert [against(asserting("a"), asserting(now)).exit_code for now in "ab"] == [0, 1]


@pytest.mark.parametrize(("reason", "code"), [("got B (bot.py:3)", 0), ("no step (bot.py:3)", 1)])
def test_an_assertion_that_repeats_a_known_miss_is_no_new_one(reason, code):
    miss = Outcome(0, "code", "check", "gate", False, "got B")
    before, after = suite("P P"), suite("P P")
    before.cases[1].attempts = [RunResult([miss])]
    after.cases[1].attempts = [RunResult([miss, Outcome(1, "assert", "a", "gate", False, reason)])]
    assert against([before], [after]).exit_code == code


@pytest.mark.slow
def test_more_repeats_than_the_baseline_are_no_drop():
    rng = random.Random(0)
    verdicts = [
        against(*([suite(drawn(rng, 100, n, 0.8))] for n in (1, 5)), regression="significant")
        for _ in range(100)
    ]
    assert sum(verdict.exit_code != 0 for verdict in verdicts) <= 5
    sentence = comparison_sentence(verdicts[0].suites[0].comparison, verdicts[0].policy)
    assert "of runs passed before" in sentence
    worse = [suite(drawn(rng, 100, 1, 0.8))], [suite(drawn(rng, 100, 5, 0.6))]
    assert against(*worse, regression="significant").exit_code == 1


def test_a_suite_that_could_never_show_a_drop_blocks_any_new_miss():
    def rules(*pairs):
        sides = ([suite(p[side], str(n)) for n, p in enumerate(pairs)] for side in (0, 1))
        verdict = against(*sides, regression="significant")
        return verdict.exit_code, {each.comparison.rule for each in verdict.suites}

    assert rules(("P P P P F F F F", "P F F F F F F F")) == (1, {"any"})
    five = ("P P P P P", "P P P P F")
    assert (rules(five), rules(five, five)) == ((0, {"significant"}), (1, {"any"}))
    assert rules((of_ten(10) * 2, of_ten(10) + of_ten(9))) == (0, {"significant"})


@pytest.mark.parametrize(("left", "code"), [(10, 0), (5, 0), (4, 1)])
def test_a_suite_may_lose_up_to_half_of_its_cases(left, code):
    sides = [suite("P " * 10)], [suite("P " * left)]
    assert against(*sides).exit_code == code
    assert against(*sides, allow_removed=True).exit_code == 0
    assert against(*sides, selected=lambda suite, case, tags: case == "0").exit_code == 0


def test_a_case_found_again_is_not_gone_and_stands_in_for_only_one():
    kept, old = suite("P", "kept"), suite("P P P", "old")
    renamed = [replace(case, name=f"new {case.name}") for case in old.cases]
    for now in (replace(old, name="new"), replace(old, cases=renamed)):
        verdict = against([kept, old], [kept, now])
        assert (verdict.exit_code, verdict.removed_suites) == (0, [])
    assert against([kept, old], [replace(kept, cases=kept.cases + renamed)]).exit_code == 0
    assert against([kept, old], [kept, suite("P P P", "new")]).exit_code == 1
    for case in (*old.cases, *renamed):
        case.fingerprint = "all alike"
    assert against([kept, old], [kept, replace(old, cases=renamed[:1])]).exit_code == 1


def test_a_baseline_that_shares_no_name_needs_allow_removed():
    codes = [
        against([suite("P", "old")], [suite(words)], allow_removed=allowed).exit_code
        for words, allowed in [("P", False), ("P", True), ("P F", True)]
    ]
    assert codes == [2, 0, 1]


def test_cases_added_in_the_store_never_loosen_a_verdict():
    assert decide_suite(suite("P F P P P", added=3, min_score=0.8), Policy()).status == "failed"
    before, after = (suite("P " + a * 6 + b * 6, added=6) for a, b in [("P ", "F "), ("F ", "P ")])
    assert against([before], [after], regression="significant").exit_code == 1
    before, after = (suite(of_ten(10) + of_ten(n) + of_ten(5) * 9, added=9) for n in (9, 4))
    assert against([before], [after]).exit_code == 1
    assert against([suite("P " * 9, added=8)], [suite("P")]).exit_code == 0
    assert against([suite("P " * 9)], [suite("P " * 9, added=8)]).exit_code == 1


@pytest.mark.slow
def test_the_command_blocks_a_fall_and_a_new_error(project):
    project.suite("""
        import itertools, os, time

        calls, head = itertools.count(), os.environ.get("HEAD")

        def flaky(q):
            return "ok" if q == "steady" or (not head and next(calls)) else "wrong"

        def slow(q):
            if q == "broken":
                undefined if head else time.sleep(5)
            return "ok"

        def cases(*names):
            return [Case(q, variables={"q": q}, expect=[contains("ok")]) for q in names]

        a = define_eval(name="a", target=flaky, repeats=10, cases=cases("steady", "fallen"))
        b = define_eval(name="b", target=slow, timeout=1, cases=cases("fine", "broken"))
    """)
    project.cli("run", "--virtual", "--json", "base.json")

    done = project.gate("--baseline", "base.json", env={"HEAD": "1"})

    assert done.code == 1
    assert [name for name, case in done.cases.items() if case["blocking"]] == ["fallen", "broken"]
    assert "1 of 10 runs of the baseline, and in 10 of 10 now" in done.stdout


@pytest.mark.slow
def test_run_and_compare_name_what_is_gone_and_the_flag(project):
    source = """
        suite = define_eval(name={!r}, target=lambda: "ok", graders=[contains("ok")],
                            cases=[Case(f"c{{n}}") for n in range({})])
    """
    project.suite(source.format("big", 10))
    safety = project.suite(source.format("safety", 1), "safety_eval.py")
    project.cli("run", "--virtual", "--json", "base.json")
    project.suite(source.format("big", 1))
    safety.rename(safety.with_name("safety_evals.py"))

    done = project.gate("--baseline", "base.json")

    assert (done.code, done.junit.get("errors")) == (1, "2")
    lost, big = (error["message"] for error in done.report["errors"])
    assert '"big" has lost 9 of its 10 cases' in big
    assert all(words in lost for words in ('"safety"', '"c0"', "_eval.py", "--allow-removed"))
    compare = ("compare", "base.json", "report.json")
    assert project.cli(*compare, "--json", "again.json").code == 1
    assert json.loads((project.root / "again.json").read_text())["errors"] == done.report["errors"]
    assert project.cli(*compare, "--allow-removed").code == 0
    assert project.gate("--baseline", "base.json", "--allow-removed").code == 0
