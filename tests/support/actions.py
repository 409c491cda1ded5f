"""A stand-in for GitHub Actions: it runs a workflow's use of action.yml in a local repository.

The shell steps are real. The cache and the artifacts are kept in memory, and are matched as
GitHub's documentation says.
"""

import fnmatch
import itertools
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support.project import REPO, SCRIPTS

ACTION = yaml.safe_load((REPO / "action.yml").read_bytes())
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")
_COMPARISON = re.compile(r"(\S+) ([=!])= '([^']*)'")


def evaluate(expression, context):
    """Evaluates the few forms that action.yml uses."""
    expression = expression.strip()
    if "&&" in expression:
        return all(evaluate(part, context) for part in expression.split("&&"))
    if "||" in expression:
        return next(filter(None, (evaluate(part, context) for part in expression.split("||"))), "")
    if expression == "!cancelled()":
        return True
    if compared := _COMPARISON.fullmatch(expression):
        return (evaluate(compared[1], context) == compared[3]) == (compared[2] == "=")
    assert re.fullmatch(r"[\w.-]+", expression), expression
    for name in expression.split("."):
        context = (context or {}).get(name, "")
    return context


def filled(value, context):
    return _EXPRESSION.sub(lambda found: evaluate(found[1], context), str(value))


def git(project, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *words]
    return subprocess.check_output(command, cwd=project.root, text=True).strip()


def commit(project):
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--allow-empty", "--message", "A change")
    return git(project, "rev-parse", "HEAD")


@dataclass
class Job:
    code: int = 0
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)


class GitHub:
    def __init__(self, project, temp):
        self.project, self.temp = project, temp
        # Oldest first, as (ref, key, path, content).
        self.cache = []
        self.artifacts = {}
        self._numbers = itertools.count(1)
        git(project, "init", "--quiet", "--initial-branch=main")

    def start(self, name, ref="refs/heads/main", **event):
        """Begins a workflow run on the commit that is checked out."""
        self.artifacts = {}
        self._event = {"repository": {"default_branch": "main"}, **event}
        self._env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(REPO),
            "GITHUB_WORKSPACE": str(self.project.root),
            "GITHUB_EVENT_NAME": name,
            "GITHUB_REF": ref,
            "GITHUB_REF_NAME": ref.split("/", 2)[2],
            "GITHUB_SHA": git(self.project, "rev-parse", "HEAD"),
            "GITHUB_RUN_ID": str(next(self._numbers)),
            "GITHUB_RUN_ATTEMPT": "1",
            "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
        }
        return self

    def job(self, inputs=()):
        job, inputs = Job(), dict(inputs)
        assert inputs.keys() <= ACTION["inputs"].keys()
        defaults = {name: each["default"] for name, each in ACTION["inputs"].items()}
        context = {"inputs": defaults | inputs, "github": {"event": self._event}, "steps": {}}
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "").removeprefix("${{").removesuffix("}}")
            if job.code and "cancelled()" not in condition:
                continue
            if condition and not evaluate(condition, context):
                continue
            if "run" in step:
                outputs = self._shell(step, context, job)
            else:
                given = {name: filled(value, context) for name, value in step["with"].items()}
                name = re.sub(r"\W", "_", step["uses"].removeprefix("actions/").split("@")[0])
                outputs = getattr(self, f"_{name}")(given)
            context["steps"][step.get("id")] = {"outputs": outputs}
        job.outputs = {name: filled(o["value"], context) for name, o in ACTION["outputs"].items()}
        return job

    def _shell(self, step, context, job):
        output, summary = self.temp / "output", self.temp / "summary"
        files = {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary}
        for path in files.values():
            path.write_text("")
        own = {name: filled(value, context) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.project.root / filled(step.get("working-directory", "."), context),
            env=self.project.env | self._env | files | own | {"RUNNER_TEMP": self.temp},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        job.code = done.returncode
        job.log += done.stdout + done.stderr
        job.summary += summary.read_text(encoding="utf-8")
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _cache_restore(self, given):
        base = self._event.get("pull_request", {}).get("base", {}).get("ref")
        refs = [self._env["GITHUB_REF"], f"refs/heads/{base}", "refs/heads/main"]
        starts = [given["key"], *given["restore-keys"].splitlines()]
        for ref, start, entry in itertools.product(refs, starts, reversed(self.cache)):
            if entry[0] == ref and entry[1].startswith(start) and entry[2] == given["path"]:
                (self.project.root / given["path"]).write_bytes(entry[3])
                return {"cache-matched-key": entry[1]}
        return {}

    def _cache_save(self, given):
        assert "," not in given["key"]
        assert given["key"] not in [key for _, key, *_ in self.cache]
        content = (self.project.root / given["path"]).read_bytes()
        self.cache.append((self._env["GITHUB_REF"], given["key"], given["path"], content))

    def _upload_artifact(self, given):
        files = {path.name: path.read_bytes() for path in Path(given["path"]).iterdir()}
        self.artifacts[given["name"]] = files

    def _download_artifact(self, given):
        assert given["merge-multiple"] == "True"
        for name in fnmatch.filter(self.artifacts, given["pattern"]):
            for file, content in self.artifacts[name].items():
                (Path(given["path"]) / file).write_bytes(content)
