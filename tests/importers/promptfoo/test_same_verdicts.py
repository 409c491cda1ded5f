"""Imported suites give the verdicts that real promptfoo gave; see scripts/promptfoo_verdicts.py."""

import json
import shutil

import pytest
from support.project import Project
from support.promptfoo import CONFIGS, ORACLE, VERDICTS, Everything

pytestmark = pytest.mark.slow

_LETTERS = {"passed": "P", "failed": "F", "errored": "F"}


@pytest.fixture
def everything():
    provider = Everything()
    yield provider
    provider.close()
    assert not provider.faults


@pytest.mark.parametrize("name", [config.name for config in CONFIGS])
def test_every_test_gets_the_same_verdict(name, tmp_path, everything):
    project, env = Project(tmp_path), everything.environment()
    shutil.copytree(ORACLE, tmp_path, dirs_exist_ok=True)
    imported = project.cli("import", "promptfoo", name, "--out", "evals", env=env)
    assert imported.code == 0, imported.output

    done = project.gate("evals", env=env)

    assert done.code == 1, done.output
    columns = [
        "".join(_LETTERS.get(case["status"], "?") for case in suite["cases"])
        for suite in done.report["suites"]
    ]
    assert sorted(columns) == sorted(json.loads(VERDICTS.read_bytes())[name].values()), done.output
