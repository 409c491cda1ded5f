"""A stored run's variants side by side, against the gate's own table."""

import random

import pytest
from support.stored import result

from evalgate.gate.verdict import Policy, decide
from evalgate.reports.side_by_side import variants_report
from evalgate.schema.codec import restore
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import CaseResult, Results, RunResult, SuiteResult


def test_the_stored_figures_and_differences_are_the_gates(backend):
    chance, suites = random.Random(1), []
    for variant, rate in (("a", 0.5), ("b", 0.9), ("c", 0.5)):
        names = [f"case {n}" for n in range(38 if variant == "c" else 40)]
        marks = {name: variant if name == "case 3" else "same" for name in names}
        sent = {
            name: [result(name, passed=chance.random() < rate, repeat=n) for n in range(2)]
            for name in names
        }
        sent["case 7"].pop()
        cases = [{"name": name, "fingerprint": marks[name]} for name in names]
        run_id = backend.start("any", cases=cases, variant=variant, invocation="one", repeats=2)
        backend.add_results(runId=run_id, results=[r for each in sent.values() for r in each])
        backend.finish_run(runId=run_id)
        graded = [
            CaseResult(name, marks[name], attempts=[restore(RunResult, r) for r in records])
            for name, records in sent.items()
        ]
        suites.append(SuiteResult("flow:bot", "flow", graded, repeats=2, variant=variant))
    verdict = decide(Results(suites), Policy())
    (expected,) = variants_report(verdict)
    found = backend.compare_variants(runId=run_id)
    for stored, gated in zip(found["variants"], expected["variants"], strict=True):
        assert {key: stored[key] for key in gated} == gated
    assert found["variants"][1]["difference"]["finding"] == "better"
    statuses = [{cell["status"] for cell in case["results"] if cell} for case in found["cases"]]
    differ = [{"passed", "failed"} <= each for each in statuses]
    assert differ == [True] * found["contested"] + [False] * (40 - found["contested"])


def test_a_lone_variant_has_nothing_beside_it(backend):
    with pytest.raises(NotFound, match="has no variants to compare"):
        backend.compare_variants(runId=backend.start("any", variant="a", invocation="one"))
