"""The action, the workflows and the GitLab recipe: linted, and run against local stand-ins."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from support.actions import ACTION, GitHub, commit, filled, git
from support.project import REPO, SCRIPTS, missing_program

WORKFLOWS = REPO / ".github" / "workflows"
GUIDE = REPO / "docs" / "guides" / "gate-pull-requests.md"


def yaml_blocks(page):
    return re.findall(r"^```yaml\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def write_bot(project, failing="", down="", folder="."):
    project.suite(
        f"""
        def answer(n):
            if n in {down!r}:
                raise Unavailable("the index is down")
            return "no" if n in {failing!r} else "yes"
        cases = [Case(n, variables={{"n": n}}, expect=[contains("yes")]) for n in "abcdef"]
        suite = define_eval(name="bot", target=answer, cases=cases, virtual=True)
        """,
        f"{folder}/bot_eval.py",
    )


@pytest.fixture
def github(project, tmp_path_factory):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    return GitHub(project, tmp_path_factory.mktemp("runner temp"))


def push(github, branch="main", **bot):
    git(github.project, "checkout", "--quiet", "-B", branch)
    write_bot(github.project, **bot)
    commit(github.project)
    return github.start("push", f"refs/heads/{branch}")


def pull_request(github, onto="main", said=None, event="pull_request", **bot):
    """Checks out a change's merge into `onto`. `said` is the base commit that the event names."""
    project = github.project
    base = git(project, "rev-parse", onto)
    git(project, "checkout", "--quiet", "--detach", base)
    write_bot(project, **bot)
    head = commit(project)
    merge = git(project, "commit-tree", "-p", base, "-p", head, "-m", "Merge", "HEAD^{tree}")
    git(project, "checkout", "--quiet", merge)
    fields = {"base": {"ref": "main", "sha": said or base}}
    return github.start(event, "refs/pull/7/merge", pull_request=fields)


@pytest.mark.slow
def test_the_workflows_the_action_and_the_docs_pass_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        missing_program("actionlint is not installed")
    shutil.copytree(REPO / ".github", tmp_path / ".github")
    shutil.copy(REPO / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    # actionlint checks how an action is called. Its steps are checked only as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {
        "runs-on": "ubuntu-latest",
        "outputs": {name: output["value"] for name, output in ACTION["outputs"].items()},
        "steps": ACTION["runs"]["steps"],
    }
    texts = [yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})]
    for page in (GUIDE, REPO / "docs" / "start.md"):
        blocks = [block for block in yaml_blocks(page) if "runs-on" in block]
        texts += [block.replace("OWNER/evalgate@REF", "./") for block in blocks]
    for number, text in enumerate(texts):
        (tmp_path / ".github" / "workflows" / f"{number}.yml").write_text(text)
    linted = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_no_value_is_pasted_into_a_script_and_each_action_has_one_version():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    files = [REPO / "action.yml", REPO / "README.md", *WORKFLOWS.iterdir()]
    text = "".join(path.read_text("utf-8") for path in [*files, *(REPO / "docs").rglob("*.md")])
    used = set(re.findall(r"uses: actions/([\w-]+)\S*@(\S+)", text))
    assert len(used) == len(dict(used)) > 0


@pytest.mark.slow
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
def test_the_action_keeps_mains_baseline_and_blocks_only_what_a_change_broke(github):
    rule = {"regression": "significant"}
    push(github, failing="a")
    first = pull_request(github, failing="a").job(rule)
    assert (first.code, first.outputs["exit-code"]) == (1, "1")
    assert "no baseline yet" in first.summary
    assert github.cache == []

    git(github.project, "checkout", "--quiet", "main")
    assert github.start("push").job(rule).code == 1
    assert json.loads(github.cache[0][3])["suites"][0]["repeats"] == 5
    assert github.start("schedule").job(rule).code == 0

    harmless = pull_request(github, failing="a").job(rule)
    assert harmless.code == 0
    assert "evalgate: PASSED" in harmless.summary
    assert "has no baseline" not in harmless.summary
    broken = pull_request(github, failing="ab").job(rule)
    assert broken.code == 1, broken.log
    reports = github.artifacts["evalgate"]
    assert reports.keys() == {"evals.json", "junit.xml", "summary.md", "evals.html"}
    (suite,) = json.loads(reports["evals.json"])["suites"]
    assert (suite["repeats"], suite["comparison"]["broken"]) == (1, ["b"])
    assert len(github.cache) == 2


@pytest.mark.slow
def test_the_baseline_is_that_of_the_commit_that_the_change_was_merged_into(github):
    commits = []
    for failing in ("a", "", "b"):
        push(github, failing=failing).job({"repeats": "1"})
        commits.append(git(github.project, "rev-parse", "HEAD"))
    # The event names a commit in which "a" still failed, and the newest baseline excuses "b".
    for failing in "ab":
        job = pull_request(github, onto=commits[1], said=commits[0], failing=failing).job()
        assert job.code == 1

    group = {"base_ref": "refs/heads/main", "base_sha": commits[0]}
    write_bot(github.project, failing="a")
    queued = github.start("merge_group", "refs/heads/gh-readonly-queue/main/7", merge_group=group)
    assert queued.job().code == 0


@pytest.mark.slow
def test_only_a_decided_run_of_a_chosen_branch_becomes_the_baseline(github):
    push(github, failing="a").job()
    decided = git(github.project, "rev-parse", "HEAD")
    assert push(github, failing="a", down="c").job().code == 3
    assert push(github, failing="ab", down="c").job().code == 1
    assert push(github, "topic", failing="ab").job().code == 1
    assert json.loads(github.artifacts["evalgate"]["evals.json"])["suites"][0]["repeats"] == 1
    assert len(github.cache) == 1

    older = pull_request(github, failing="a").job()
    assert (older.code, older.outputs["exit-code"]) == (3, "3")
    assert f"has no baseline, so this is compared with {decided}" in older.summary
    assert github.job({"trust-older-baseline": "true"}).code == 0
    assert pull_request(github, failing="").job().code == 0

    push(github, "release/1,x", failing="a").job({"branches": "next release/1,x"})
    assert [ref for ref, *_ in github.cache] == ["refs/heads/main", "refs/heads/release/1,x"]


@pytest.mark.slow
def test_the_actions_inputs_stay_text_and_mistakes_in_them_are_exit_2(github):
    push(github, failing="a")
    root = github.project.root
    github.project.write(".evalgate-baseline/report.json", "committed by mistake")
    label = "it's $(touch x) `touch x`; *"
    job = pull_request(github).job({"args": f'--label "{label}"\n  -k b'})
    assert job.code == 0, job.log
    (suite,) = json.loads(github.artifacts["evalgate"]["evals.json"])["suites"]
    assert (suite["label"], suite["totalCases"]) == (label, 1)
    assert not (root / "x").exists()
    mistakes = {"args": "-k 'b", "name": "../x", "trust-older-baseline": "y", "regression": "all"}
    for mistake in [*mistakes.items(), ("shard", "two"), ("shard", "merge")]:
        assert github.job([mistake]).code == 2, mistake
    assert pull_request(github, event="pull_request_target").job().code == 2


@pytest.mark.slow
def test_the_sharded_workflow_gives_one_verdict_and_keeps_a_whole_baseline(github):
    jobs = yaml.safe_load((WORKFLOWS / "sharded.yml").read_bytes())["jobs"]
    shards = jobs["shards"]["strategy"]["matrix"]["shard"]

    def run(job, shard=None):
        given = jobs[job]["steps"][-1]["with"]
        return github.job({k: filled(v, {"matrix": {"shard": shard}}) for k, v in given.items()})

    def verdict():
        for shard in shards:
            assert (job := run("shards", shard)).code in (0, 1), job.log
        return run("verdict")

    push(github, failing="a", folder="examples")
    assert verdict().code == 1
    ((*_, saved),) = github.cache
    assert [(s["totalCases"], s["repeats"]) for s in json.loads(saved)["suites"]] == [(6, 5)]
    pull_request(github, failing="ab", folder="examples")
    assert verdict().code == 1
    pull_request(github, failing="a", folder="examples")
    assert (job := verdict()).code == 0, job.log
    del github.artifacts["sharded-shard-2"]
    assert run("verdict").code == 2


class Registry(BaseHTTPRequestHandler):
    """GitLab's generic package registry."""

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.files[self.path] = body
        self.answer(201, b"{}")

    def do_GET(self):
        body = self.server.files.get(self.path)
        self.answer(200 if body else 404, body or b'{"message": "404 Package Not Found"}')

    def answer(self, status, body):
        is_known = self.headers["JOB-TOKEN"] == "made-up-job-token"
        self.send_response(self.server.failure or (status if is_known else 401))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.files, server.failure = {}, None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_the_gitlab_recipe_uses_the_base_commits_report_from_a_fork(project, registry):
    if not shutil.which("curl"):
        missing_program("curl is not installed")
    (recipe,) = [yaml.safe_load(block) for block in yaml_blocks(GUIDE) if "JOB-TOKEN" in block]
    env = project.env | {
        "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "no_proxy": "127.0.0.1",
        "CI_API_V4_URL": f"http://127.0.0.1:{registry.server_port}/api/v4",
        "CI_JOB_TOKEN": "made-up-job-token",
    }

    def run(job, variables, **bot):
        write_bot(project, **bot)
        shell = ["bash", "-eo", "pipefail", "-c", "\n".join(recipe[job]["script"])]
        return subprocess.run(shell, cwd=project.root, env=env | variables).returncode

    def main(sha, **bot):
        return run("baseline", {"CI_PROJECT_ID": "1", "CI_COMMIT_SHA": sha}, **bot)

    def fork(base, merged_into="", **bot):
        variables = {
            "CI_PROJECT_ID": "2",
            "CI_MERGE_REQUEST_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": merged_into,
        }
        return run("gate", variables, **bot)

    assert [main("c1", failing="a"), main("c2"), main("c3", down="a")] == [0, 0, 3]
    assert [path.split("/")[-2] for path in registry.files] == ["c1", "c2"]
    assert fork("c1", failing="a") == 0
    assert fork("c1", failing="ab") == 1
    assert fork("c1", merged_into="c2", failing="a") == 1
    assert [fork("c3", failing="a"), fork("c3")] == [1, 0]
    assert all((project.root / path).exists() for path in recipe["gate"]["artifacts"]["paths"])
    for registry.failure, code in [(403, 2), (502, 3)]:
        assert fork("c1") == code
    assert main("c4") != 0
