import os
import subprocess

import pytest
from support.provider import MODELS

from evalgate.pipeline import provenance
from evalgate.pipeline.provenance import commit_and_branch


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in (*provenance._BRANCH_VARIABLES, *provenance._COMMIT_VARIABLES):
        monkeypatch.delenv(name, raising=False)


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(["git", *identity, *words], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def test_the_commit_and_branch_are_those_that_git_gives(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    (repo / "evals").mkdir(parents=True)
    assert commit_and_branch(repo) == (None, None)
    git(repo, "init", "-b", "fix/dates")
    assert commit_and_branch(repo) == (None, "fix/dates")
    git(repo, "commit", "--allow-empty", "-m", "First")
    commit = git(repo, "rev-parse", "HEAD")
    assert commit_and_branch(repo / "evals") == (commit, "fix/dates")
    git(repo, "worktree", "add", "-b", "other", "../tree")
    git(repo, "pack-refs", "--all")
    assert commit_and_branch(tmp_path / "tree") == (commit, "other")

    monkeypatch.setenv("GITHUB_REF_NAME", "7/merge")
    monkeypatch.setenv("GITHUB_HEAD_REF", "feature")
    monkeypatch.setenv("GITHUB_SHA", "a" * 40)
    assert commit_and_branch(repo) == (commit, "fix/dates")
    git(repo, "checkout", "--detach")
    assert commit_and_branch(repo) == (commit, "feature")
    assert commit_and_branch(tmp_path) == ("a" * 40, "feature")


APP = f"""
import openai

@tool
def look_up(order):
    return "shipped"

def chat(message):
    messages = [{{"role": "system", "content": "You sell shoes."}}]
    for said in (message, "And then?"):
        messages.append({{"role": "user", "content": said}})
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        messages.append({{"role": "assistant", "content": reply.choices[0].message.content}})
    look_up(7)
    return messages[-1]["content"]

cases = [Case("order", variables={{"message": "Where is it?"}}, expect=[no_error()])]
observed = define_eval(target=chat, cases=cases)
desk = define_agent(name="desk", model={MODELS["openai"]!r}, system_prompt="You sell hats.")
declared = define_eval(target=desk, cases=cases)
"""


@pytest.mark.slow
def test_a_run_keeps_where_it_came_from_and_what_was_said(project, provider):
    provider.script(lambda call: "It arrives." if "And then?" in call.text else "On its way.")
    project.env |= provider.env("openai") | {"CI_COMMIT_SHA": "b" * 40, "CI_COMMIT_REF_NAME": "wip"}
    project.suite(APP)
    assert project.cli("run", "--label", "shorter prompt").code == 0
    row = project.cli("history", "flow:chat").stdout.splitlines()[1].split()
    assert row[-5:] == ["shorter", "prompt", "bbbbbbbb", "wip", "openai:gpt-4o-mini"]

    shown = project.cli("show", "last", "--messages").stdout
    said = ["user: Where is it?", "assistant: On its way.", "user: And then?", "look_up", "arrives"]
    assert [shown.index(text) for text in said] == sorted(shown.index(text) for text in said)
    assert "You sell" not in shown
    assert "store_prompts" in shown

    project.cli("run", env={"EVALGATE_STORE_PROMPTS": "1"})
    shown = project.cli("show", "last", "--messages", "-k", "order").stdout
    assert (shown.count("system: You sell shoes."), shown.count("system: You sell hats.")) == (1, 1)
    captured = project.cli("suites", "capture", "flow:chat", "last", "--expected", "Today")
    assert (captured.code, "1 mock" in captured.stdout) == (0, True), captured.output
