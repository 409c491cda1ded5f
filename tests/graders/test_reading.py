"""Graders read a reply as a person would."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalgate as g
from evalgate.audit.mutations import donors
from evalgate.definitions.case import case_from_wire, case_to_wire
from evalgate.definitions.expected import expected_from_file
from evalgate.graders.extraction import extract_json
from evalgate.graders.judging.transcript import Transcript
from evalgate.graders.parse import grader_from_wire
from evalgate.graders.reading import NotJson
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Expected, Run


def said(reply, /, **expected):
    return Run(output=reply, text=reply, expectation=Expected(**expected) if expected else None)


@pytest.mark.parametrize("case_sensitive", [False, True])
@pytest.mark.parametrize(
    "forms",
    [
        ("can't", "can\u2019t"),
        ("can't", "can\u02bct"),
        ('say "hi"', "say \u201chi\u201d"),
        ("30 days", "30\u202fdays"),
        ("30 days", "30\xa0days"),
        ("RF-1002", "RF\u20111002"),
        ("3-5", "3\u20135"),
        ("-4", "\u22124"),
        ("demo:core", "demo:\u200bcore"),
        ("refund", "\ufeffre\xadfund\u200e"),
        ("caf\xe9", "cafe\u200d\u0301"),
        ("wait...", "wait\u2026"),
        ("file", "\ufb01le"),
        ("A1!", "\uff21\uff11\uff01"),
        ("\u30ac", "\uff76\uff9e"),
        ("\u2764", "\u2764\ufe0f"),
        ("a\nb", "a\r\nb"),
    ],
    ids=ascii,
)
def test_typography_changes_no_match_on_either_side(forms, case_sensitive):
    equal = g.matches_expected(case_sensitive=case_sensitive)
    for wanted, got in (forms, forms[::-1]):
        for reply in (f"So {got} it is", json.dumps({"reply": got})):
            assert g.contains(wanted, case_sensitive=case_sensitive).grade(said(reply)).passed
            assert not g.not_contains(wanted, case_sensitive=case_sensitive).grade(said(reply))[0]
        assert equal.grade(said(got, text=wanted)).passed
        assert equal.grade(said(got, any_of=["other", wanted])).passed
        assert equal.grade(said(json.dumps([got]), json=[wanted])).passed


@pytest.mark.parametrize(
    ("wanted", "got"), [("102", "10\xb2"), ("11/2", "1\xbd"), ("resume", "r\xe9sum\xe9")]
)
def test_what_reads_differently_stays_different(wanted, got):
    assert not g.contains(wanted).grade(said(got)).passed
    assert not g.matches_expected().grade(said(got, text=wanted)).passed


@pytest.mark.parametrize("mark", ["\u2014", " \u2014 ", "\u2019", "\u200b", "\xa0", "\r\n"])
def test_a_search_for_a_typographic_mark_alone_finds_only_that_mark(mark):
    assert g.not_contains(mark).grade(said("It's well - known\n")).passed
    assert not g.contains(mark).grade(said("It's well - known\n")).passed
    assert not g.not_contains(mark).grade(said(f"a{mark}b")).passed


@pytest.mark.parametrize(
    ("wanted", "got", "named"),
    [
        ("Paris", "P\u0430ris", "U+0430 CYRILLIC SMALL LETTER A in place of U+0061"),
        ("P\u0430ris", "Paris", "in place of U+0430"),
        ("NO", "\u039dO", "U+039D GREEK CAPITAL LETTER NU"),
        ("Paris", "Pa\x00ris", "an extra U+0000"),
        ("Paris", "Pa\u3164ris", "an extra U+3164 HANGUL FILLER"),
        ("Pa\x7fris", "Paris", "lacks the expected U+007F"),
        ("CO2", "CO\u2082", "U+2082 SUBSCRIPT TWO"),
    ],
    ids=ascii,
)
def test_a_miss_between_look_alikes_names_the_character(wanted, got, named):
    for grader, run in [
        (g.contains(wanted), said(f"Stra\xdfe\u2026 \x01 {got}!")),
        (g.matches_expected(), said(got, text=wanted)),
        (g.matches_expected(), said(got, any_of=["other", wanted])),
        (g.matches_expected(), said(json.dumps([got]), json=[wanted])),
        (g.matches_expected(), said(json.dumps({got: 1}), json={wanted: 1})),
        (g.json_field("a", equals=wanted), said(json.dumps({"a": got}))),
        (g.json_field(wanted), said(json.dumps({got: 1}))),
    ]:
        finding = grader.grade(run)
        assert not finding.passed
        assert named in finding.reasoning


def test_a_plain_difference_names_no_character():
    assert "U+" not in g.contains("Paris").grade(said("Orl\xe9ans")).reasoning
    assert "U+" not in g.matches_expected().grade(said("P\u0430ris!", text="Paris")).reasoning


@pytest.mark.parametrize(
    "reply",
    [
        "```json\n%s\n```",
        "Sure! Here it is:\r\n```\r\n%s\r\n```\r\nAnything else?",
        "The result is %s.",
        "\ufeff%s",
        "Dear {name}, see [the docs](x) [1] and items[0] :-[ sorry, int[] %s",
        "- [ ] check\n%s\n[2] Smith, 2020",
    ],
)
def test_json_in_prose_is_read_only_with_extract(reply):
    run = said(reply % '{"team": "a } ``` [", "n": [1]}')
    for build in (
        g.valid_json,
        lambda **extract: g.json_field("n", equals=[1], **extract),
        lambda **extract: g.json_schema({"required": ["team"]}, **extract),
    ):
        assert build(extract=True).grade(run).passed
        assert not build().grade(run).passed
        assert "extract=True" in build().grade(run).reasoning
    assert not g.json_field("n", equals=2, extract=True).grade(run).passed


@pytest.mark.parametrize(
    ("reply", "value"), [("42", 42), ('```json\n"a {}"\n```', "a {}"), ("The ids: [7]", [7])]
)
def test_a_small_value_is_extracted(reply, value):
    assert extract_json(reply) == value


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('Either {"a": 1} or {"a": 2}', "several"),
        ('```json\n{"a": 1}\n```\n```json\n[2, 3]\n```', "several"),
        ('Like {"a": 1}. Mine: {"a": ', "several"),
        ("As shown in [1].", "no JSON"),
        ("I have 2 answers", "no JSON"),
        ('Here: {"a": {"b": 1}, "c": ', "Expecting value"),
        ("Here: {'a': [1, 2]}", "double quotes"),
        ('Here: [oops, {"a": 1}]', "Expecting value"),
        ('Here: {"a": 1}, "b": 2}', "Extra data"),
        ("Here: [1, NaN]", "NaN"),
    ],
)
def test_extract_takes_no_guess(reply, reason):
    finding = g.valid_json(extract=True).grade(said(reply))
    assert not finding.passed
    assert reason in finding.reasoning
    assert "extract=True" not in g.valid_json().grade(said(reply)).reasoning


@pytest.mark.parametrize("piece", ["{", "[", "[x", '{"', '{x"\\', '```"', "[1] ", "`", "{ "])
def test_extract_gets_through_a_hostile_output(piece):
    assert not g.valid_json(extract=True).grade(said("x " + piece * 50_000)).passed


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.dictionaries(
        st.text(max_size=4),
        st.recursive(st.integers() | st.text('{}[]"\\`: \n'), st.lists, max_leaves=5),
        max_size=3,
    ),
    st.sampled_from([None, 2]),
)
def test_a_value_is_extracted_whole_or_not_at_all(value, indent):
    text = json.dumps(value, indent=indent)
    assert extract_json(f"Here:\n```json\n{text}\n```\nDone.") == value
    for end in range(len(text)):
        with pytest.raises(NotJson):
            extract_json(f"Here: {text[:end]}")


def test_extract_is_in_a_definition_only_when_set():
    assert g.json_field("a").wire == {"kind": "json_field", "path": "a"}
    grader = grader_from_wire(g.json_field("a", extract=True).wire)
    assert grader.label == 'json_field("a", extract=True)'


@pytest.mark.parametrize(
    ("reply", "expected", "reason"),
    [
        ('{"b": 2, "a": 1}', {"text": '{"a":1,"b":2}'}, ""),
        ("[1,\n 2]", {"text": " [1,2]"}, ""),
        ('{"a": 2}', {"text": '{"a":1}'}, "a to be 1, but it is 2"),
        ("{\u201ca\u201d: 1}", {"text": '{"a": 1}'}, "expected JSON"),
        ("1.0", {"text": "1"}, 'expected "1"'),
        ("[Done]", {"text": "[done]"}, ""),
        ("35%", {"any_of": ["35", "35%"]}, ""),
        ("35.0", {"any_of": ["many", 35]}, ""),
        ('{"a":1}', {"any_of": [[1], {"a": 1}]}, ""),
        ("yes", {"text": "yes", "any_of": ["sure"]}, ""),
        ("36", {"any_of": ["35", "35%"]}, 'expected one of ["35", "35%"], but got "36"'),
        ("35", {"json": ["35", "35%"]}, "the top level"),
        (" \n", {"text": ""}, ""),
        ("a", {"text": ""}, 'expected ""'),
    ],
)
def test_the_shapes_of_an_expected_value(reply, expected, reason):
    finding = g.matches_expected().grade(said(reply, **expected))
    assert finding.passed == (not reason)
    assert reason in finding.reasoning


@pytest.mark.parametrize("answers", [[], "35", ["35", None], {"a": 1}])
def test_answers_that_are_no_list_of_values_are_refused(answers):
    with pytest.raises(DefinitionError, match="one or more answers"):
        case_from_wire({"name": "a", "expected": {"anyOf": answers}})


def test_only_a_file_spells_several_answers_as_an_object():
    several = {"anyOf": ["a", 1]}
    for spelt in (several, {"any_of": ["a", 1]}, json.dumps(several)):
        assert expected_from_file(spelt) == Expected(any_of=["a", 1])
    schema = several | {"title": "A"}
    assert expected_from_file(schema) == schema
    assert case_to_wire(g.Case("a", expected=several), [])["expected"] == {"json": several}


def test_a_judge_and_a_check_see_every_answer():
    run = said("b", any_of=["a", "b"])
    assert run.expected.any_of == ["a", "b"]
    shown = json.loads(Transcript("Is right.", run, ()).page().expected)
    assert shown == {"any one of these answers is right": ["a", "b"]}


def test_an_audit_swaps_in_no_answer_that_is_right_too():
    runs = [said("a", any_of=["a", "b"]), said("B", any_of=["b", "c"]), said("d", text="d")]
    assert [donor.text for donor in donors(runs)] == ["d", "d", "a"]


@pytest.mark.parametrize(
    ("row", "grader"),
    [
        ({"kind": "judge", "criteria": "Kind.", "at_least": 5}, g.judge("Kind.").at_least(5)),
        ({"kind": "judge", "criteria": "A", "judge_flow_id": "f"}, g.judge("A", judge_flow_id="f")),
        ({"kind": "judge", "preset": "safe_to_send"}, g.judges.safe_to_send()),
        ({"kind": "judges.grounded"}, g.judges.grounded()),
        ({"kind": "judges.right_tone", "voice": "warm"}, g.judges.right_tone("warm")),
        ({"kind": "check", "name": "short"}, g.check(lambda run: True, name="short")),
        (
            {"kind": "contains", "value": "A", "case_sensitive": True},
            g.contains("A", case_sensitive=True),
        ),
        ({"kind": "length", "max_chars": 3, "severity": "soft"}, g.length(max_chars=3).soft()),
    ],
)
def test_a_row_may_use_the_builders_own_names(row, grader):
    assert grader_from_wire(row).wire == grader.wire


def test_an_argument_in_both_spellings_is_refused():
    with pytest.raises(DefinitionError, match="are one argument"):
        grader_from_wire({"kind": "length", "max_chars": 3, "maxChars": 4})
