"""Each example suite has a twin in YAML, under twins/, with the same content hash."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import REPO

TWINS = Path(__file__).with_name("twins")
EXAMPLES = sorted(REPO.glob("examples/*/*_eval.py"))
COMPARE = """
import importlib, sys
from pathlib import Path
from evalgate import Suite, load_suites

for file in map(Path, sys.argv[1:]):
    sys.path[:0] = [str(file.parent), str(file.parents[1])]
    sys.modules.pop(file.stem, None)
    members = vars(importlib.import_module(file.stem)).values()
    (suite,) = (each for each in members if isinstance(each, Suite))
    (twin,) = load_suites(file.with_name(file.name.replace("_eval.py", ".eval.yaml")))
    assert twin.definition == suite.definition, (twin.definition, suite.definition)
    assert twin.content_hash == suite.content_hash
    print(file.name)
"""


@pytest.mark.slow
def test_each_example_has_a_twin_with_its_hash(project):
    generated = shutil.ignore_patterns(".evalgate", "__pycache__", "node_modules")
    examples = shutil.copytree(REPO / "examples", project.root / "examples", ignore=generated)
    shutil.copytree(TWINS, examples, dirs_exist_ok=True)
    files = [project.root / file.relative_to(REPO) for file in EXAMPLES]
    script = project.write("compare.py", COMPARE)

    done = subprocess.run(
        [sys.executable, script, *files],
        cwd=examples,
        env=project.env | {"OPENAI_API_KEY": "sk-made-up"},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [file.name for file in EXAMPLES] != []
