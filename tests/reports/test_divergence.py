"""The first tool call at which a miss left the baseline's path."""

import json

import pytest
from support.results import outcome

from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.reports.json_report import render_json
from evalgate.schema.results import CaseResult, Results, RunResult, SuiteResult


def suite(runs, asked="input"):
    """Each run is its calls, after a `-` if it missed."""
    attempts = [
        RunResult([outcome(not run.startswith("-"))], path=tuple(run.lstrip("-").split()))
        for run in runs
    ]
    case = CaseResult("refund", f"{asked} graders", attempts=attempts, input_fingerprint=asked)
    return SuiteResult("desk", "flow", [case], repeats=len(runs))


def divergence(before, after):
    verdict = decide(Results([after]), Policy(baseline=Baseline([before], False, "main.json")))
    found = json.loads(render_json(verdict))["suites"][0]["cases"][0].get("divergence")
    return found and tuple(found.values())


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["a() b()"], "-a() c()", (2, "b()", "c()")),
        (["a(x=1)", "a(x=1)"], "-a(x=2)", (1, "a(x=1)", "a(x=2)")),
        (["a() b()"], "-a()", (2, "b()", None)),
        (["a()"], "-a() b()", (2, None, "b()")),
        ([""], "-a()", (1, None, "a()")),
        (["a() b()", "c() d()"], "-c() b()", (2, "d()", "b()")),
        (["a(t=1) b()", "a(t=2) b()"], "-a(t=3) c()", (2, "b()", "c()")),
        (["-c()", "a()"], "-c()", (1, "a()", "c()")),
        (["a()"], "-a()", None),
        (["a()"], "b()", None),
        (["-a()"], "-b()", None),
    ],
)
def test_a_miss_is_compared_with_every_pass_of_the_baseline(before, after, expected):
    assert divergence(suite(before), suite([after])) == expected


@pytest.mark.parametrize("asked", ["another input", None])
def test_an_edited_case_and_a_baseline_without_paths_show_none(asked):
    assert divergence(suite([""], asked), suite(["-a()"])) is None
