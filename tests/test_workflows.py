import shutil
import subprocess

import pytest
import yaml
from support.project import REPO, missing_program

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
