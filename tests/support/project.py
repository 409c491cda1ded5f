"""Runs the installed command on small projects in temporary folders."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

SCRIPTS = Path(sys.executable).parent
REPO = Path(__file__).parents[2]
_AMBIENT = ("EVALGATE_", "RUNTYPE_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "GITHUB_")
_AMBIENT += ("AWS_",)


def shared_file(name):
    """A file of public test material, kept outside the repository."""
    path = Path(os.environ.get("EVALGATE_TEST_DATA", REPO.parent / "shared")) / name
    if not path.exists():
        missing_program(f"{name} is not here; point EVALGATE_TEST_DATA at the folder that holds it")
    return path


def missing_program(reason):
    """Skips on a user's machine, and fails where CI has promised every program and file."""
    if os.environ.get("EVALGATE_TEST_REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str
    root: Path

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def report(self):
        return json.loads((self.root / "report.json").read_bytes())

    @property
    def junit(self):
        return ElementTree.parse(self.root / "junit.xml").getroot()

    @property
    def cases(self):
        return {case["name"]: case for suite in self.report["suites"] for case in suite["cases"]}

    @property
    def statuses(self):
        return {name: case["status"] for name, case in self.cases.items()}


class Project:
    def __init__(self, root):
        self.root = root
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_AMBIENT)}

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def suite(self, text, name="smoke_eval.py"):
        """Writes a suite file in which every exported name is already imported."""
        return self.write(name, "from evalgate import *\n" + textwrap.dedent(text))

    def start(self, *args, env=None, cwd=".", program="evalgate"):
        return subprocess.Popen(
            [SCRIPTS / program, *map(str, args)],
            cwd=self.root / cwd,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )

    def finish(self, process, timeout=120):
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
        return Finished(process.returncode, stdout, stderr, self.root)

    def cli(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def gate(self, *args, stored=False, **options):
        """`evalgate run` with both reports; virtual unless `stored`."""
        reports = ["--json", self.root / "report.json", "--junit", self.root / "junit.xml"]
        return self.cli("run", *reports, *([] if stored else ["--virtual"]), *args, **options)
