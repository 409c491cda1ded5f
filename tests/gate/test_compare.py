"""`run --baseline` and `compare`, as a pipeline calls them."""

import pytest
from support.project import shared_file

SUITE = """
    import os

    suite = define_eval(
        name="bot",
        target=lambda n: "no" if n in os.environ["BROKEN"] else "ok",
        graders=[contains("ok")],
        cases=[Case(n, variables={"n": n}) for n in "abc"],
    )
"""


def replay(project, rows, graders, before, after):
    """Gates the `after` column of the rows against their `before` column."""
    project.suite(f"""
        import json, os

        def read(path):
            return [json.loads(line) for line in open(path, encoding="utf-8")]

        rows = {rows}
        suite = define_eval(
            name="replay",
            target=lambda n: rows[n][os.environ["COLUMN"]],
            graders={graders},
            cases=[Case(str(n), variables={{"n": n}}, expected=row["truth"])
                   for n, row in enumerate(rows)],
        )
    """)
    project.cli("run", "--virtual", "--json", "base.json", env={"COLUMN": before})
    flags = ("--baseline", "base.json", "--regression", "significant")
    return project.gate(*flags, env={"COLUMN": after})


def changes(done):
    comparison = done.report["suites"][0]["comparison"]
    return len(comparison["regressed"]), len(comparison["fixed"]), comparison["pValue"]


@pytest.mark.slow
def test_a_second_tau_bench_trial_is_noise(project):
    data = f"read({str(shared_file('data/tau-airline.jsonl'))!r})"
    rows = (
        f"[{{'truth': '1'}} | {{str(r['trial']): r['reward'] for r in data if r['task'] == task}} "
        f"for data in [{data}] for task in sorted({{r['task'] for r in data}})]"
    )

    done = replay(project, rows, "[numeric()]", "0", "1")

    assert (done.code, changes(done)) == (0, (9, 10, pytest.approx(0.676, abs=5e-4)))
    assert "p = 0.676" in done.output
    assert project.cli("compare", "base.json", "report.json").code == 1
    backwards = ("compare", "report.json", "base.json", "--regression", "significant")
    assert project.cli(*backwards).code == 0


@pytest.mark.slow
def test_a_weaker_gsm8k_model_is_a_regression(project):
    rows = (
        "[{'truth': r['ground_truth'], 'old': r['6b_verification']['solution'], "
        "'new': r['175b_finetuning']['solution']} "
        f"for r in read({str(shared_file('data/gsm8k-solutions.jsonl'))!r})]"
    )

    done = replay(project, rows, "[numeric()]", "old", "new")

    assert (done.code, changes(done)) == (1, (106, 65, pytest.approx(0.001065, abs=5e-7)))
    ran = done.report
    (project.root / "report.json").rename(project.root / "head.json")
    flags = ("--regression", "significant", "--json", "report.json")
    assert project.cli("compare", "base.json", "head.json", *flags).report == ran


@pytest.mark.slow
def test_a_stored_run_is_a_baseline_and_is_stored_without_one(project):
    project.suite(SUITE)
    first = project.gate(stored=True, env={"BROKEN": "a"}).report["suites"][0]["runId"]

    done = project.gate("--baseline", first, stored=True, env={"BROKEN": "a"})

    assert done.code == 0, done.output
    assert "known in the baseline" in done.junit.find(".//skipped").get("message")
    assert project.cli("history").stdout.count("failed") == 2
    missing = project.gate("--baseline", "nothing", env={"BROKEN": ""})
    assert (missing.code, missing.report["exitCode"]) == (2, 2)
    assert "neither a file nor a stored run" in missing.output


@pytest.mark.slow
def test_compare_never_passes_a_broken_head_nor_overwrites_an_input(project):
    project.suite(SUITE)
    project.cli("run", "--virtual", "--json", "base.json", env={"BROKEN": ""})
    good = (project.root / "base.json").read_text()
    broken = good.replace('"errors": []', '"errors": [{"file": null, "message": "disk full"}]')
    project.write("head.json", broken.replace('"exitCode": 0', '"exitCode": 3'))

    errored = project.cli("compare", "base.json", "head.json")
    clash = project.cli("compare", "base.json", "base.json", "--json", "base.json")
    missing = project.cli("compare", "base.json", "absent.json", "--junit", "junit.xml")

    assert (errored.code, clash.code, missing.code) == (3, 2, 2)
    assert (project.root / "base.json").read_text() == good
    assert "absent.json does not exist" in missing.junit.find(".//error").get("message")


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
def test_a_new_grader_blocks_only_on_its_own_misses(project, stored):
    source = """
        suite = define_eval(name="bot", target=lambda say: say, graders={}, cases=[
            Case(say, variables={{"say": say}}) for say in ("ok", "no", "ok!")])
    """
    project.suite(source.format('[contains("ok")]'))
    first = project.gate(stored=stored)
    baseline = first.report["suites"][0]["runId"] if stored else "base.json"
    (project.root / "report.json").rename(project.root / "base.json")
    project.suite(source.format('[not_contains("!"), contains("ok")]'))

    done = project.gate("--baseline", baseline, stored=stored)

    assert [name for name, case in done.cases.items() if case["blocking"]] == ["ok!"]
    assert (done.code, done.cases["no"]["excuse"]) == (1, "known in the baseline")
    assert 'the baseline was not graded by not_contains("!")' in done.stdout
