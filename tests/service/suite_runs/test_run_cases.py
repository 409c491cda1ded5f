"""A suite run read by the page, by the case and against another."""

import itertools

import pytest
from support.stored import Blocking, cases_for, result
from support.stored import record as result_record

from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run


@pytest.fixture
def backend(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as opened:
        yield opened


def store(backend, results, fingerprints=None, **request):
    fingerprints = {each["case"]: "f" for each in results} | (fingerprints or {})
    graded = {case["name"]: case for case in cases_for(results)}
    cases = [graded.get(n, {}) | {"name": n, "fingerprint": f} for n, f in fingerprints.items()]
    run_id = backend.start("any", cases=cases, **request)
    backend.add_results(runId=run_id, results=results)
    backend.finish_run(runId=run_id)
    return run_id


@pytest.mark.parametrize("policy", [{}, {"strict": True, "requireVerdicts": True}])
def test_the_list_gives_each_case_the_status_that_the_gate_gave_it(backend, policy):
    kinds = [
        {"passed": True},
        {"passed": False, "reasoning": '"passed":true'},
        {"passed": False, "severity": "soft"},
        {"passed": True, "crashed": True},
        {"passed": False, "verdict": "insufficient_evidence"},
    ]
    attempts = [RunResult(), RunResult(error="raised"), RunResult(undecided="down")]
    for pair in itertools.product(kinds, repeat=2):
        fields = ({"severity": "gate"} | kind for kind in pair)
        attempts.append(RunResult([Outcome(n, "ai", "j", **each) for n, each in enumerate(fields)]))
    results = [result_record(Run(case_name=str(n)), each) for n, each in enumerate(attempts)]
    run_id = store(backend, results, {"never ran": "f"}, **policy)

    listed = backend.list_run_cases(runId=run_id)["cases"]

    decided = {case["name"]: case["status"] for case in backend.get_run(runId=run_id)["cases"]}
    assert {case["name"]: case["status"] for case in listed} == decided
    order = [status for status, _ in itertools.groupby(case["status"] for case in listed)]
    assert order == ["failed", "errored", "undecided", "passed"]


def test_a_case_names_the_repeat_that_explains_it(backend):
    run_id = store(backend, [result("a", passed=False, repeat=2), result("a")], repeats=3)

    case = backend.get_run_case(runId=run_id, name="a")

    assert (case["status"], case["flaky"], case["repeat"]) == ("failed", True, 2)
    assert [each["status"] for each in case["results"]] == ["passed", "failed"]
    assert backend.list_run_cases(runId=run_id, status="flaky")["total"] == 1
    with pytest.raises(NotFound, match="no case at position 1"):
        backend.get_run_case(runId=run_id, position=1)
    with pytest.raises(Invalid, match="name or its position"):
        backend.get_run_case(runId=run_id)


def test_each_case_of_two_runs_has_one_change(backend):
    shared = [result("unchanged"), result("edited")]
    before = [result("regressed", text="old"), result("fixed", passed=False), result("removed")]
    after = [result("regressed", passed=False, text="new"), result("fixed"), result("added")]
    base = store(backend, [*before, *shared, result("undecided")])
    again = [result("unchanged"), result("edited")]
    head = store(backend, [*after, *again], {"edited": "g", "undecided": "f"})

    found = backend.compare_suite_runs(runId=head, base=base)

    changes = ["regressed", "fixed", "edited", "added", "removed", "undecided"]
    assert [(c["name"], c["change"]) for c in found["cases"]] == [(c, c) for c in changes]
    assert found["counts"] == dict.fromkeys([*changes, "unchanged"], 1) | {"worse": 0, "better": 0}
    assert [found["cases"][0][side]["output"] for side in ("base", "head")] == ["old", "new"]
    assert backend.list_run_cases(runId=head)["previousRunId"] == base
    [same] = backend.compare_suite_runs(runId=head, base=base, change="unchanged")["cases"]
    assert [same[side]["status"] for side in ("base", "head")] == ["passed", "passed"]
    assert (same["name"], found["sharedCases"]) == ("unchanged", 5)


@pytest.mark.parametrize("search", ["STRASSE", "straße", 'Said "no"', "c:\\TEMP", "École"])
def test_search_ignores_case_and_how_text_is_stored(backend, search):
    texts = ["Die Straße", 'He said "No".\nThen C:\\temp', "éCOLE", "nothing"]
    run_id = store(backend, [result(str(n), text=text) for n, text in enumerate(texts)])

    [found] = backend.list_run_cases(runId=run_id, search=search)["cases"]

    assert search.casefold() in texts[int(found["name"])].casefold()


def test_a_large_run_is_read_anew_until_it_finishes(backend):
    run_id = backend.start(*(f"case {n}" for n in range(1000)))
    assert backend.list_run_cases(runId=run_id)["counts"]["pending"] == 1000
    backend.add_results(runId=run_id, results=[result("case 7", passed=False)])
    backend.finish_run(runId=run_id)

    first = backend.list_run_cases(runId=run_id)

    assert (first["cases"][0]["name"], first["counts"]["undecided"]) == ("case 7", 999)
    assert backend.compare_suite_runs(runId=run_id, base=run_id)["counts"]["unchanged"] == 1
    assert backend.list_run_cases(runId=run_id) == first


def graded(name, *passed, severity="gate", **attempt):
    outcomes = [Outcome(n, "contains", "c", severity, each) for n, each in enumerate(passed)]
    return result_record(Run(case_name=name), RunResult(outcomes, **attempt))


def test_warnings_and_search_reach_past_the_page(backend):
    soft = graded("soft", False, severity="soft", output_excerpt="A Needle")
    run_id = store(backend, [graded("failed", False), graded("passed", True), soft])

    assert backend.list_run_cases(runId=run_id, limit=1)["counts"]["warning"] == 1
    (found,) = backend.list_run_cases(runId=run_id, search="needle")["cases"]
    assert (found["name"], len(found["warnings"])) == ("soft", 1)


def test_a_run_with_an_unknown_price_has_no_cost(backend):
    priced = [graded("a", True, model="m", cost_usd=2.0), graded("no model", True)]
    whole, partial = store(backend, priced), store(backend, [*priced, graded("b", True, model="m")])

    assert [backend.list_run_cases(runId=run)["costUsd"] for run in (whole, partial)] == [2.0, None]


@pytest.mark.parametrize("added", [[], ["added"]])
def test_a_comparison_finds_a_new_miss_and_prices_only_the_pairs(backend, added):
    base = store(backend, [graded("a", False, True, cost_usd=1.0, duration_ms=10.0)])
    after = [graded("a", False, False, cost_usd=2.0, duration_ms=30.0)]
    after += [graded(name, True, cost_usd=8.0, duration_ms=90.0) for name in added]

    found = backend.compare_suite_runs(runId=store(backend, after), base=base)

    figures = [found["comparison"][key] for key in ("regressed", "costUsd", "meanDurationMs")]
    assert figures == [["a"], [1.0, 2.0], [10.0, 30.0]]


@pytest.mark.parametrize(("drop", "words"), [(2, "within noise"), (6, "a real drop")])
def test_a_comparison_says_whether_a_drop_may_be_chance(backend, drop, words):
    base = store(backend, [graded(str(n), True) for n in range(8)])
    head = store(backend, [graded(str(n), n >= drop) for n in range(8)])

    assert words in backend.compare_suite_runs(runId=head, base=base)["explanation"]


def judged(case, verdict):
    outcomes = [
        Outcome(0, "code", "check", "gate", True),
        Outcome(1, "ai", "judge", "gate", verdict == "pass", verdict=verdict),
    ]
    return result_record(Run(case_name=case), RunResult(outcomes))


@pytest.mark.parametrize(("clear", "status"), [("de", "undecided"), ("def", "passed")])
def test_every_view_weighs_abstentions_against_the_plain_passes(backend, clear, status):
    base = store(backend, [judged(name, "fail") for name in "abc"])
    results = [judged(name, "insufficient_evidence") for name in "abc"]
    run_id = store(backend, results + [judged(name, "pass") for name in clear])

    run, case = backend.get_run(runId=run_id), backend.get_run_case(runId=run_id, name="a")
    listed = backend.list_run_cases(runId=run_id)["cases"][0]

    views = [run, run["cases"][0], case, case["results"][0], listed]
    assert [view["status"] for view in views] == [status] * 5
    assert bool(listed["faults"]) == (status == "undecided")
    assert backend.compare_suite_runs(runId=run_id, base=base)["comparison"]["fixed"] == []


def test_a_comparison_shows_a_known_failure_that_fell(backend):
    base, head = (
        store(backend, [result("a", passed=n < passes, repeat=n) for n in range(10)], repeats=10)
        for passes in (9, 0)
    )
    assert backend.compare_suite_runs(runId=head, base=base)["comparison"]["regressed"] == ["a"]


def test_a_comparison_takes_in_reruns_that_came_after_it_was_first_made(backend):
    def results(repeats, broken=None):
        return [
            result(str(c), passed=c != broken, repeat=n) for c in range(8) for n in range(repeats)
        ]

    base, head = store(backend, results(10), repeats=10), store(backend, results(1, broken=0))
    assert "broke." not in backend.compare_suite_runs(runId=head, base=base)["explanation"]

    reruns = [result("0", passed=False, repeat=n) | {"rerun": True} for n in range(1, 6)]
    backend.add_results(runId=head, results=reruns)

    found = backend.compare_suite_runs(runId=head, base=base)
    assert "1 case broke." in found["explanation"]
    assert [each["status"] for each in found["comparison"]["findings"]] == ["failed"]


def test_a_comparison_lists_every_case_that_it_counts_as_worse_or_better(backend):
    def repeated(passes):
        results = [
            result(name, passed=n < count, repeat=n)
            for name, count in passes.items()
            for n in range(4)
        ]
        return store(backend, results, repeats=4)

    base = repeated({"broke": 4, "slipped": 3, "rose": 1, "mended": 3, "same": 2, "steady": 4})
    head = repeated({"broke": 3, "slipped": 2, "rose": 2, "mended": 4, "same": 2, "steady": 4})

    found = backend.compare_suite_runs(runId=head, base=base)

    lists = [found["comparison"][key] for key in ("regressed", "fixed")]
    assert lists == [["broke", "slipped"], ["rose", "mended"]]
    assert "Of 6 paired cases, 2 got worse and 2 improved" in found["explanation"]


@pytest.mark.parametrize(
    ("last", "fingerprint", "words"),
    [
        ({}, "f", "There is no drop."),
        ({"undecided": "down"}, "f", "a drop in those would not show"),
        ({"error": "raised"}, "edited", "A drop would not show in 1 case"),
    ],
)
def test_a_comparison_denies_a_drop_only_if_it_saw_every_case(backend, last, fingerprint, words):
    base = store(backend, [graded(str(n), True) for n in range(9)])
    after = [*(graded(str(n), True) for n in range(8)), graded("8", True, **last)]
    head = store(backend, after, {"8": fingerprint})

    said = backend.compare_suite_runs(runId=head, base=base)["explanation"]

    assert words in said
    assert ("There is no drop" in said) == (not last)
