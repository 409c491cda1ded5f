"""What `define_calibration` accepts and refuses."""

import pytest

from evalgate import (
    Case,
    DefinitionError,
    accuracy,
    contains,
    define_calibration,
    judge,
    judges,
    load_cases,
    metric,
    pass_rate,
    recall,
)
from evalgate.definitions.wire import suite_from_wire

POLITE = judge("It is polite.")


def labelled(expected="pass", name="a", **more):
    return Case(name, variables={"output": "Hi"}, expected=expected, **more)


def calibrate(**given):
    defaults = {"grader": POLITE, "cases": [labelled()], "thresholds": [accuracy().at_least(0.9)]}
    return define_calibration(name="polite", **defaults | given)


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("pass", ["PASS", " Yes ", "True", True, 1, 1.0, "1", "1.0"]),
        ("fail", ["Fail", "NO", False, 0, "0"]),
    ],
)
def test_every_spelling_of_a_label_gives_one_suite(label, spellings):
    cases = [labelled(spelling) for spelling in spellings]
    hashes = {calibrate(cases=[case]).content_hash for case in cases}
    assert hashes == {calibrate(cases=[labelled(label)]).content_hash}
    assert cases[0].expected.text == spellings[0]


def test_it_reads_back_from_its_definition():
    suite = calibrate(
        grader=POLITE.soft(),
        cases=[{"name": "a", "input": {"variables": {"output": "Hi"}}, "expected": True}],
    )
    assert suite.content_hash == calibrate().content_hash
    assert suite_from_wire(suite.definition).content_hash == suite.content_hash
    assert suite.source.file == __file__


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"thresholds": []}, "no disagreement could fail it"),
        ({"thresholds": [pass_rate().at_least(1)]}, "no disagreement could fail it"),
        ({"thresholds": [recall("fail").at_least(1)]}, "fail"),
        ({"grader": [POLITE, POLITE]}, "one grader"),
        ({"grader": metric("words", len)}, "Give it a bound"),
        ({"grader": judges.matches_expected()}, "the variable 'reference'"),
        ({"cases": [labelled(expect=[contains("Hi")])]}, "takes no graders"),
        ({"cases": [labelled(None)]}, "it has none"),
        ({"cases": [labelled(2)]}, "got 2"),
        ({"cases": "labels.csv"}, "load_cases"),
        ({"cases": [3]}, "a case is a Case"),
        ({"cases": []}, "no cases"),
        ({"min_score": 1}, "unknown key"),
    ],
)
def test_a_calibration_that_could_mislead_is_refused(given, said):
    with pytest.raises(DefinitionError, match=said):
        calibrate(**given)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("output,expected\nHi,pass\nHo,maybe\n", r'labels.csv:3: .*pass or fail.*got "maybe"'),
        ("output,expected\nHi,pass\nHo,\n", r"labels.csv:3: .*it has none"),
        ("reply,expected\nHi,pass\n", r"labels.csv:2: .*needs the variable 'output'"),
        (
            "output,expected,Annotator 2\nHi,pass,no\n",
            r"labels.csv:2: .*'Annotator 2' looks like a label",
        ),
        (
            'output,expected,recorded_run\nHi,pass,"{""step"": 1}"\n',
            r"labels.csv:2: .*recorded_run",
        ),
    ],
)
def test_a_bad_row_is_refused_with_its_file_and_line(project, text, said):
    with pytest.raises(DefinitionError, match=said):
        calibrate(cases=load_cases(project.write("labels.csv", text)))


def test_a_column_that_was_asked_for_or_holds_no_label_reaches_the_judge(project):
    file = project.write("labels.csv", "output,expected,human_message,verdict\nHi,1,Hello,yes\n")
    variables = {"output": "output", "verdict": "verdict"}
    assert "verdict" in calibrate(cases=load_cases(file, variables=variables)).cases[0].variables
    file.write_text("output,expected,human_message\nHi,1,Hello\n")
    assert "human_message" in calibrate(cases=load_cases(file)).cases[0].variables
