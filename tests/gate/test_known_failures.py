"""A known failure's miss does not block, and the mark excuses nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import ATTEMPTS, suite

from evalgate import Case, contains, define_eval, load_cases, metric
from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.schema.errors import DefinitionError
from evalgate.schema.results import Results


def marked(letters, **options):
    """As `suite`, where a small letter is a case that is marked."""
    result = suite(letters.upper(), **options)
    for case, letter in zip(result.cases, letters, strict=True):
        case.known_failure = "misreads dates" if letter.islower() else None
    return result


def code(*suites, filtered=False, policy=None):
    results = Results([*suites], selected=(lambda *_: True) if filtered else None)
    return decide(results, policy or Policy()).exit_code


@pytest.mark.parametrize(
    ("letters", "min_score", "wanted"),
    [
        ("Pf", 1, 0),
        ("Pp", 1, 0),
        ("PFf", 1, 1),
        ("Pe", 1, 1),
        ("Pu", 1, 3),
        ("Pn", 1, 3),
        ("f", 1, 1),
        ("ff", 0, 1),
        ("Uf", 0, 3),
        ("p", 1, 0),
        ("PPPFfff", 0.75, 0),
        ("PPFFfff", 0.7, 1),
    ],
)
def test_the_exit_code(letters, min_score, wanted):
    assert code(marked(letters, min_score=min_score)) == wanted


@given(st.text("PWFEUN", min_size=1, max_size=6), st.integers(1, 4), st.floats(0, 1))
def test_known_failures_count_as_if_they_were_not_there(letters, count, min_score):
    beside = marked(letters + "f" * count, min_score=min_score)
    assert code(beside) == code(suite(letters, min_score))


@pytest.mark.parametrize(("runs", "wanted"), [("FF", 0), ("PF", 0), ("FE", 1), ("FU", 3), ("F", 3)])
def test_every_repeat_must_be_decided_and_none_an_error(runs, wanted):
    result = marked("Pf")
    result.repeats = 2
    result.cases[0].attempts *= 2
    result.cases[1].attempts = [run for letter in runs for run in ATTEMPTS[letter]()]
    assert code(result) == wanted


def test_a_filter_may_leave_a_suite_only_its_known_failures_if_others_are_checked():
    assert code(marked("f"), marked("P", name="other"), filtered=True) == 0
    assert code(marked("f"), marked("f", name="other"), filtered=True) == 1


def test_a_case_added_in_the_store_does_not_stand_in_for_the_checkouts_own():
    result = marked("fP")
    result.cases[1].added = True
    assert code(result, filtered=True) == 1


@pytest.mark.parametrize("rule", ["any", "significant"])
@pytest.mark.parametrize(("now", "wanted"), [("PPf", 0), ("PPe", 1), ("PPu", 3), ("PPPf", 0)])
def test_against_a_baseline(rule, now, wanted):
    policy = Policy(baseline=Baseline([suite("PPP")], False, "main"), regression=rule)
    assert code(marked(now), policy=policy) == wanted


def test_a_pass_warns_once_however_often_it_is_decided():
    first = decide(Results([marked("Ppf")]), Policy()).suites[0].result
    again = decide(Results([first]), Policy()).suites[0].result
    (warning,) = again.warnings
    assert '"case 1" passed' in warning
    assert "Remove its known_failure" in warning


def test_a_suite_whose_only_gates_are_known_failures_is_refused():
    known = Case("a", expect=[contains("x")], known_failure="not built")
    with pytest.raises(DefinitionError, match="every case is a known failure"):
        define_eval(name="s", target=lambda: "", cases=[known])
    measured = Case("b", expect=[metric("length", lambda run: len(run.text))])
    with pytest.raises(DefinitionError, match="nothing in it could fail"):
        define_eval(name="s", target=lambda: "", cases=[known, measured])


@pytest.mark.parametrize("reason", [True, "", " ", 7, ["a"], "x" * 1001])
def test_a_mark_needs_a_reason(reason):
    with pytest.raises(DefinitionError, match="known_failure"):
        Case("a", known_failure=reason)


def test_a_mark_changes_the_suites_hash_and_no_fingerprint():
    def defined(**mark):
        cases = [Case("a", **mark), Case("b")]
        return define_eval(name="s", target=lambda: "", graders=[contains("x")], cases=cases)

    plain, known = defined(), defined(known_failure="not built")
    assert plain.content_hash != known.content_hash
    assert plain.entries[0].fingerprint == known.entries[0].fingerprint
    assert plain.entries[0].input_fingerprint == known.entries[0].input_fingerprint


FILES = {
    "a.csv": "name,q,known_failure\na,x,slow\nb,x,\n",
    "b.csv": "name,q,Known Failure\na,x, slow \nb,x,FALSE\n",
    "c.tsv": "name\tq\tknown-failure\na\tx\tslow\nb\tx\t-\n",
    "d.jsonl": '{"name":"a","q":"x","knownFailure":"slow"}\n{"name":"b","q":"x","knownFailure":0}',
    "e.yaml": "- {name: a, q: x, known_failure: slow}\n- {name: b, q: x, known_failure: false}",
    "wire.yaml": "- {name: a, input: {variables: {q: x}}, known_failure: slow}\n"
    "- {name: b, input: {variables: {q: x}}, knownFailure: no}",
    "promptfoo.yaml": "- {vars: {q: x}, description: a, known_failure: slow}\n- {vars: {q: x}}",
    "pydantic.yaml": "- {name: a, inputs: {q: x}, known_failure: slow}\n- {inputs: {q: x}}",
}


@pytest.mark.parametrize("name", FILES)
def test_the_column(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    cases = load_cases(tmp_path / name)
    assert [(c.variables, c.known_failure) for c in cases] == [
        ({"q": "x"}, "slow"),
        ({"q": "x"}, None),
    ]


def test_a_misspelt_column_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("name,q,known_failures\na,x,slow\n")
    with pytest.raises(DefinitionError, match="Did you mean 'known_failure'"):
        load_cases(tmp_path / "a.csv")
