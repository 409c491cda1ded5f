from types import SimpleNamespace

import pytest

import evalgate as g
from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.run import Expected, Run, Usage
from evalgate.schema.secrets import learn_secrets


def said(text, /, **expected):
    return Run(output=text, text=text, expectation=Expected(**expected) if expected else None)


@pytest.mark.parametrize(
    ("grader", "run"),
    [
        (g.contains("REFUND"), said("a refund")),
        (g.contains("café", case_sensitive=True), said("cafe\u0301")),
        (g.contains("STRASSE"), said("Straße")),
        (g.contains("─" * 40), said("é" + "─" * 70)),
        (g.not_contains("Sorry", case_sensitive=True), said("sorry")),
        (g.not_contains("x"), said("a" + "\u0301\u0316" * 200_000)),
        (g.matches_expected(), said(" Yes\n", text="yes")),
        (g.matches_expected(), said("", text="")),
        (g.matches_expected(), said("false", json=False)),
        (g.matches_expected(), said('{"b": 1.0, "a": 2}', json={"a": 2, "b": 1})),
        (g.matches_expected(), Run(output=[1], text="[1]", expectation=Expected(text="[ 1 ]"))),
        (g.regex("^b$", "mi"), said("a\nB")),
        (g.numeric(), said("It is 18.", text="9 * 2 = 18")),
        (g.regex(r"^(\d{3}[-{]){2}\d{1,999999}$"), said("555-123-4")),
        (g.numeric(), said("0", json=0)),
        (g.numeric(0.3, tolerance=0.1), said("0.4")),
        (g.length(min_chars=2, max_chars=2), said("né")),
        (g.equals("It's done"), said(" it\u2019s DONE\n")),
        (g.equals(""), said("")),
        (g.equals(42), said("42.0")),
        (g.equals(False), said("false")),
        (g.equals({"a": [1], "b": 2}), said('{"b": 2, "a": [1]}')),
        (g.starts_with("I'm"), said("\n i\u2019m here")),
        (g.starts_with("  x"), said("  x = 1")),
        (g.contains_any(["credit", "REFUND"]), said("a refund")),
        (g.contains_all(["b", "caf\xe9"]), said('{"a": "caf\\u00e9 b"}')),
        (g.not_regex("sorry"), said("Sorry")),
        (g.not_regex("^a"), said('{"k": "a\\n"}')),
        (g.not_regex("\n"), said("C:\\new")),
        (g.latency(5), Run(duration_ms=5)),
        (g.no_error(), Run()),
        (g.max_tokens(3), Run(usage=[Usage("m", 1, 2)])),
    ],
)
def test_passes(grader, run):
    assert grader.grade(run) == (True, "")


@pytest.mark.parametrize(
    ("grader", "run", "reason"),
    [
        (g.contains("a"), said(""), 'contain "a", but it is empty'),
        (g.contains("A", case_sensitive=True), said("a"), "another letter case"),
        (g.equals("yes"), said("yes!"), 'expected "yes", but got "yes!"'),
        (g.equals("Yes", case_sensitive=True), said("yes"), 'but got "yes"'),
        (g.equals(True), said("1"), "true"),
        (g.equals(""), Run(), "returned None"),
        (g.starts_with("Hi"), said("Oh, hi"), 'but it starts with "Oh, hi"'),
        (g.starts_with("Hi"), said('{"a": "Hi\\n"}'), "but it starts with"),
        (g.starts_with("Hi", case_sensitive=True), said("hi"), "another letter case"),
        (g.starts_with("ok"), said("\u043ek"), "CYRILLIC"),
        (g.contains_any(["a", "b"]), said("c"), 'one of ["a", "b"], but it has none'),
        (g.contains_any(["\u2014"]), said("a-b"), "it has none"),
        (g.contains_all(["a", "b", "c"]), said("b"), 'it lacks ["a", "c"]'),
        (g.contains_all(["A"], case_sensitive=True), said("a"), "another letter case"),
        (g.not_regex("SORR.", "i"), said("so sorry"), 'the output has "sorry"'),
        (g.not_regex(r"\b\d{4}\b"), said('{"a": "PIN:\\n1234"}'), 'has "1234"'),
        (g.not_regex("^$"), said(""), 'has ""'),
        (g.not_regex("a"), Run(), "returned None"),
        (g.not_contains("a"), said("A"), 'not to contain "a"'),
        (g.matches_expected(), said("no", text="yes"), 'expected "yes", but got "no"'),
        (
            g.matches_expected(),
            said('{"a": [1]}', json={"a": [True]}),
            "a[0] to be true, but it is 1",
        ),
        (g.matches_expected(), said("{}", json={"a": 1}), "a to be 1, but it is missing"),
        (g.matches_expected(), said('{"a": 1}', json={}), "expected no a, but it is 1"),
        (g.matches_expected(), said("one", json=1), "expected JSON"),
        (g.regex("b"), said("B"), "/b/"),
        (g.numeric(0), said("none"), "has no number"),
        (g.numeric(2**53), said(str(2**53 + 1)), str(2**53 + 1)),
        (g.numeric(1), said("9" * 2_000_000), "999…"),
        (g.numeric(1), said("11," * 200_000), "is 11"),
        (g.length(max_chars=0), said("a"), "at most 0 characters, but the output has 1"),
        (g.length(min_chars=1), said(""), "at least 1 character,"),
        (g.latency(5), Run(duration_ms=5.5), "took 5.50 ms"),
        (g.no_error(), Run(error="KeyError: 'a'"), "KeyError"),
        (g.max_tokens(2), Run(usage=[Usage("m", 1, 2)]), "it used 3"),
        (g.max_tokens(2), Run(has_trace=True), "record_usage"),
    ],
)
def test_a_miss_says_what_happened(grader, run, reason):
    finding = grader.grade(run)
    assert not finding.passed
    assert reason in finding.reasoning


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("It costs $1,250.", 1250),
        ("about −3.5 degrees", -3.5),
        ("-$5", -5),
        ("答案是-5", -5),
        ("- 5", 5),
        ("just .5", 0.5),
        ("wait...5", 5),
        ("1,2,3", 3),
        ("₹1,25,000", 125000),
        ("1e-05", 0.00001),
        ("2.50%", 2.5),
        ("٤٢", 42),
    ],
)
def test_numeric_reads_numbers_as_people_write_them(text, number):
    assert g.numeric(number).grade(said(text)).passed


@pytest.mark.parametrize(
    ("grader", "expected"),
    [
        (g.matches_expected(), None),
        (g.matches_expected(), Expected(facts=["a"])),
        (g.numeric(), None),
        (g.numeric(), Expected(text="many")),
        (g.numeric(), Expected(json=True)),
    ],
)
def test_a_case_with_nothing_to_compare_is_refused(grader, expected):
    with pytest.raises(DefinitionError, match="to compare with"):
        grader.check_case(expected)


@pytest.mark.slow
def test_a_runaway_pattern_is_a_grader_error():
    with pytest.raises(GraderError, match="past the limit"):
        g.regex("^(a|aa)+$").grade(said("a" * 80 + "!"))


def test_not_regex_reads_every_reply():
    run = said("Done.")
    run.turns = [SimpleNamespace(reply="It comes tomorrow."), SimpleNamespace(reply="Done.")]
    assert 'turn 1 has "tomorrow"' in g.not_regex("tom+orrow").grade(run).reasoning


def test_not_regex_shows_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-0123456789abc")
    learn_secrets()
    passed, reason = g.not_regex(r"\d{10}").grade(said("Use sk-shop-0123456789abc."))
    assert not passed
    assert "0123" not in reason
