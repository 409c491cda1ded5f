import os
import shutil
import subprocess

import pytest
import yaml
from support.project import REPO, SCRIPTS, missing_program

WORKFLOWS = REPO / ".github" / "workflows"


@pytest.mark.slow
def test_workflows_pass_actionlint():
    if not shutil.which("actionlint"):
        missing_program("actionlint is not installed")
    linted = subprocess.run(
        ["actionlint", *WORKFLOWS.glob("*.yml")], cwd=REPO, capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_example_gate_writes_the_file_that_it_always_uploads(project):
    steps = yaml.safe_load((WORKFLOWS / "evals.yml").read_bytes())["jobs"]["gate"]["steps"]
    (command,) = [s["run"] for s in steps if s.get("run", "").startswith("evalgate ")]
    (upload,) = [s for s in steps if "upload-artifact" in s.get("uses", "")]
    shutil.copytree(REPO / "examples", project.root / "examples")

    done = project.cli(*command.split()[1:])

    assert done.code == 0, done.output
    assert "<testcase" in (project.root / upload["with"]["path"]).read_text(encoding="utf-8")
    assert upload["if"] == "always()"


@pytest.mark.slow
def test_the_pull_request_gate_works_before_and_after_main_has_a_baseline(project):
    jobs = yaml.safe_load((WORKFLOWS / "baseline.yml").read_bytes())["jobs"]
    env = project.env | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}

    def run(job, answers):
        project.suite(
            f"""
            cases = [Case(n, variables={{"n": n}}, expect=[contains("yes")]) for n in "abc"]
            suite = define_eval(name="bot", target=lambda n: {answers!r}.get(n, "no"), cases=cases)
            """,
            "examples/bot_eval.py",
        )
        (script,) = [s["run"] for s in jobs[job]["steps"] if "evalgate run" in s.get("run", "")]
        return subprocess.run(["bash", "-ec", script], cwd=project.root, env=env).returncode

    main = {"a": "yes", "b": "yes"}
    assert run("gate", main) == 1
    assert run("baseline", main) == 0
    assert run("gate", main) == 0
    assert run("gate", {"a": "yes"}) == 1
