"""The rule `significant`: broken cases and their reruns, tags, and the shares of alpha."""

import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.gate.confirm import cases_to_rerun
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult

HELD = Outcome(0, "code", "check", "gate", True)
RUNS = {
    "P": RunResult([HELD]),
    "F": RunResult([replace(HELD, passed=False)]),
    "E": RunResult(error="KeyError: 'id'"),
    "U": RunResult(undecided="the budget is spent"),
    "A": RunResult(
        [HELD, Outcome(1, "ai", "judge", "gate", False, verdict="insufficient_evidence")]
    ),
}
RELIABLE = "PPPPP " * 100


def suite(words, name="bot", added=0, **options):
    """A word a case and a letter a run. `:` starts a case's tag, and `!` marks a known failure."""
    cases = []
    for at, word in enumerate(words.split()):
        letters, _, tag = word.rstrip("!").partition(":")
        case = CaseResult(f"c{at}", f"{name} {at}", (tag,) if tag else ())
        case.attempts = [RUNS[letter] for letter in letters]
        case.known_failure = "a bug" if word.endswith("!") else None
        cases.append(case)
    for case in cases[len(cases) - added :]:
        case.added = True
    return SuiteResult(name, "flow", cases, repeats=len(cases[0].attempts), **options)


def policy_of(*before, confirm=True, alpha=0.05):
    baseline = Baseline(list(before), False, "main.json")
    return Policy(baseline=baseline, regression="significant", alpha=alpha, confirm=confirm)


def gate(before, after, reruns="F", **options):
    """Rerun as asked. Each case's reruns follow the letters, and then repeat the last."""
    policy, results = policy_of(before, **options), Results([after])
    while due := cases_to_rerun(results, policy):
        for _, at, times in due:
            done = after.cases[at].reruns
            for _ in range(times):
                done.append(RUNS[reruns[min(len(done), len(reruns) - 1)]])
    return decide(results, policy)


def found(verdict):
    return verdict.suites[0].comparison


def summary(verdict):
    return comparison_sentence(found(verdict), verdict.policy)


def test_a_broken_case_is_rerun_until_chance_is_ruled_out():
    verdict = gate(suite(RELIABLE, branch="main"), suite("F " + "P " * 99))
    comparison, [case, *_] = found(verdict), verdict.suites[0].cases
    assert (verdict.exit_code, comparison.broken, comparison.reruns) == (1, ["c0"], 11)
    assert case.blocking
    assert case.note.startswith("c0 passed 5 of 5 on main and missed 12 of 12 here.")
    assert (comparison.p_value, comparison.significant) == (pytest.approx(1 / 6), False)
    assert "1 case broke." in summary(verdict)


@pytest.mark.parametrize(
    ("before", "now", "reruns", "code", "count"),
    [
        ("PPPPP", "F", "P", 0, 1),
        ("PPPPP", "F", "F" * 10 + "P", 0, 11),
        ("PPPPP", "E", "E", 1, 11),
        ("PPPPP", "F", "FFU", 3, 3),
        ("PPPPP", "F", "AAP", 0, 3),
        ("PPPPP", "F", "A", 3, 40),
        ("PPPPP", "U", "P", 3, 0),
        ("PPPPP", "FUU", "P", 0, 1),
        ("PPPPP", "FFP", "F", 0, 0),
        ("PPPPP", "FFF", "F", 1, 9),
        ("PPPPF", "F", "F", 1, 25),
        ("PPPFF", "F", "F", 0, 0),
        ("PPPFF", "U", "F", 0, 0),
        ("PPPPP", "F!", "F", 0, 0),
        ("PPPPP", "E!", "E", 1, 0),
        ("EEEEE", "E!", "E", 0, 0),
    ],
)
def test_what_is_rerun_and_what_settles_it(before, now, reruns, code, count):
    # Other cases improve, so that the suite as a whole does not drop.
    earlier = suite(f"{before} " + "PPPPP " * 89 + "FFFFF " * 10)
    verdict = gate(earlier, suite(f"{now} " + f"{'P' * len(now.rstrip('!'))} " * 99), reruns)
    assert (verdict.exit_code, found(verdict).reruns) == (code, count)
    assert verdict.suites[0].cases[0].blocking == (code != 0)


def test_an_undecided_rerun_gives_its_cause():
    [finding] = found(gate(suite(RELIABLE), suite("F " + "P " * 99), "FU")).findings
    assert finding.status == "undecided"
    assert "missed 2 of 2 here" in finding.sentence
    assert finding.sentence.endswith("the budget is spent")


def test_reruns_that_were_due_and_never_made_leave_the_run_undecided():
    results = Results([suite("F " + "P " * 99)])
    assert decide(results, policy_of(suite(RELIABLE))).exit_code == 3
    results.interrupted = ExitCode.INTERRUPTED
    assert cases_to_rerun(results, policy_of(suite(RELIABLE))) == []


def test_without_confirming_only_the_existing_runs_count():
    after = suite("F " + "P " * 99)
    verdict = gate(suite(RELIABLE), after, confirm=False)
    [finding] = found(verdict).findings
    assert (verdict.exit_code, found(verdict).reruns, finding.status) == (0, 0, "unconfirmed")
    assert "12 misses in a row" in finding.sentence
    for letters, code in [("F" * 11, 1), ("F" * 11 + "P", 1), ("FU", 3), ("FP" + "F" * 20, 0)]:
        after.cases[0].reruns = [RUNS[letter] for letter in letters]
        assert gate(suite(RELIABLE), after, confirm=False).exit_code == code


def test_many_planned_runs_can_show_a_case_broken_that_still_passes_at_times():
    always, never = "P" * 20 + " ", "F" * 20 + " "
    before = suite(always * 8 + never * 2)
    after = suite("PP" + "F" * 18 + " " + always * 9, min_passes=1)
    verdict = gate(before, after, confirm=False)
    assert (verdict.exit_code, found(verdict).broken) == (1, ["c0"])
    assert verdict.suites[0].cases[0].faults


@pytest.mark.parametrize("cases", [10, 100, 300])
def test_a_baseline_with_too_few_repeats_spends_nothing_and_says_what_it_needs(cases):
    def outcome(repeats):
        return gate(suite(f"{'P' * repeats} " * cases), suite("F " + "P " * (cases - 1)))

    once = outcome(1)
    needed = found(once).repeats_needed
    assert (once.exit_code, found(once).reruns) == (0, 0)
    assert f"--repeats {needed} " in summary(once)
    assert found(outcome(needed - 1)).reruns == 0
    enough = found(outcome(needed))
    assert (enough.broken, enough.repeats_needed) == (["c0"], None)


def test_a_plain_drop_of_many_cases_is_not_paid_for_again():
    verdict = gate(suite(RELIABLE), suite("F " * 60 + "P " * 40))
    assert (verdict.exit_code, found(verdict).reruns, found(verdict).findings) == (1, 0, [])
    few = found(gate(suite(RELIABLE), suite("F " * 3 + "P " * 97)))
    assert (few.significant, few.broken) == (True, ["c0", "c1", "c2"])


@pytest.mark.parametrize(
    ("reruns", "confirm", "code"), [("P", True, 0), ("F", True, 1), ("U", True, 3), ("P", False, 1)]
)
def test_reruns_decide_a_suite_too_small_to_show_a_drop(reruns, confirm, code):
    assert gate(suite("PPPPP FFFFF"), suite("F P"), reruns, confirm=confirm).exit_code == code


@pytest.mark.parametrize(("repeats", "cases"), [(2, 10), (3, 100), (5, 20), (5, 300), (10, 50)])
def test_false_alarms_from_reruns_stay_in_their_share_at_any_pass_rate(repeats, cases):
    """Adds up the exact chance of each baseline and of the misses that then convict a case."""
    streaks = {}
    for missed in range(repeats + 1):
        first = "F" * missed + "P" * (repeats - missed)
        before = suite(f"{first} " + f"{'P' * repeats} " * (cases - 1))
        if (comparison := found(gate(before, suite("F " + "P " * (cases - 1))))).broken:
            streaks[missed] = comparison.reruns + 1
    worst = max(
        sum(
            math.comb(repeats, k) * p ** (repeats - k) * (1 - p) ** (k + n)
            for k, n in streaks.items()
        )
        for p in (at / 500 for at in range(500))
    )
    assert 0.001 < cases * worst <= 0.05 * 0.15


def test_a_drop_in_one_tag_is_not_hidden_by_gains_elsewhere():
    before = suite("P " * 10 + "F " * 10 + "P " * 20)
    verdict = gate(before, suite("F:refunds " * 10 + "P:other " * 30))
    [finding] = found(verdict).findings
    assert (verdict.exit_code, found(verdict).significant, finding.name) == (1, False, "refunds")
    assert finding.sentence.startswith(
        'The 10 cases tagged "refunds" passed 10 of 10 runs in the baseline and 0 of 10 here.'
    )
    assert [case.blocking for case in verdict.suites[0].cases] == [True] * 10 + [False] * 30


@pytest.mark.parametrize(("tag", "code"), [("F" * 7, 1), ("F" * 6 + "P", 0), ("F" * 6 + "U", 3)])
def test_a_tag_reads_its_undecided_runs_both_ways(tag, code):
    # Tags in which nothing changed take none of alpha.
    steady = " ".join(f"P:t{at % 10}" for at in range(100))
    after = suite(" ".join(f"{letter}:a" for letter in tag) + " P" * 10 + f" {steady}")
    assert gate(suite("P " * 7 + "F " * 10 + "P " * 100), after).exit_code == code


def test_known_failures_are_no_drop():
    verdict = gate(suite("P " * 30), suite("F:a! " * 12 + "P " * 18))
    assert (verdict.exit_code, found(verdict).p_value, found(verdict).regressed) == (0, 1, [])


def test_every_arrangement_of_tags_and_added_cases_gives_at_most_alpha_in_false_alarms():
    """With no change, a case that passed just once is as likely to have done so on either side."""
    alarms, outcomes = 0, list(itertools.product("PF", repeat=8))
    steady = " P:a P:b P P P"
    for now in outcomes:
        before = " ".join("F" if letter == "P" else "P" for letter in now)
        after = " ".join(f"{letter}:{'ab'[at % 2]}" for at, letter in enumerate(now))
        sides = suite(f"{steady} {before}", added=4), suite(f"{steady} {after}", added=4)
        alarms += gate(*sides, alpha=0.5).exit_code != 0
    assert 0.3 < alarms / len(outcomes) <= 0.5


words = st.lists(
    st.tuples(
        st.text("PPPF", min_size=3, max_size=3), st.sampled_from("PFF"), st.sampled_from("ab")
    ),
    min_size=2,
    max_size=20,
)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(words, words, st.sampled_from([0.05, 0.3]))
def test_added_cases_never_turn_a_red_run_green(own, added, alpha):
    def code(cases, count):
        before = suite(" ".join(old for old, _, _ in cases), added=count)
        after = suite(" ".join(f"{new}:{tag}" for _, new, tag in cases), added=count)
        return gate(before, after, alpha=alpha, confirm=False).exit_code

    assert code(own + added, len(added)) >= code(own, 0)


def test_added_cases_can_show_a_drop_and_can_break():
    before = suite("P " * 30, added=20)
    assert gate(before, suite("P " * 20 + "F " * 10, added=20)).exit_code == 1
    verdict = gate(suite("PPPPP " * 30, added=20), suite("P " * 29 + "F", added=20))
    assert (verdict.exit_code, found(verdict).broken) == (1, ["c29"])


def sides(letters):
    """A baseline's and a run's words, with tags, for the same cases."""

    def of(sizes):
        old, new = (
            st.text(each, min_size=n, max_size=n) for each, n in zip(letters, sizes, strict=True)
        )
        return st.lists(st.tuples(old, new, st.sampled_from("aab")), min_size=6, max_size=14)

    return st.sampled_from([(1, 1), (5, 1), (5, 3)]).flatmap(of)


def suites_of(cases, **options):
    before, after = [old for old, _, _ in cases], [f"{new}:{tag}" for _, new, tag in cases]
    return suite(" ".join(before), **options), suite(" ".join(after), **options)


@pytest.mark.slow
@settings(max_examples=100, deadline=None, derandomize=True)
@given(sides(["PPPPPF", "PPFFU"]), st.randoms(use_true_random=False))
def test_a_decided_run_stays_so_however_its_undecided_runs_turn_out(cases, rng):
    verdict = gate(*suites_of(cases), alpha=0.3)
    filled = [
        (old, "".join(rng.choice("PF") if each == "U" else each for each in new), tag)
        for old, new, tag in cases
    ]
    if verdict.exit_code != 3 and not found(verdict).reruns:
        assert gate(*suites_of(filled), alpha=0.3).exit_code == verdict.exit_code


@settings(max_examples=60, deadline=None, derandomize=True)
@given(sides(["PPPPPF", "PPPPFEU"]), st.text("FFFPU", min_size=1), st.sampled_from([None, 1]))
def test_reruns_feed_no_other_test_and_a_red_run_has_a_case_to_blame(cases, reruns, min_passes):
    verdict = gate(*suites_of(cases, min_passes=min_passes), reruns)
    without = gate(*suites_of(cases, min_passes=min_passes), confirm=False)
    figures = [
        (each.p_value, each.significant, [*each.tag_drops], side.suites[0].score)
        for side in (verdict, without)
        for each in [found(side)]
    ]
    assert figures[0] == figures[1]
    assert any(case.blocking for case in verdict.suites[0].cases) == (verdict.exit_code != 0)
