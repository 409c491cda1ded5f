"""Finds the commit and branch that are checked out, from git's own files and CI's variables."""

import os
import re
from pathlib import Path

from evalgate.definitions.checkouts import checkout_at

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# A pull request's own branch comes before the ref of its merge commit.
_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BITBUCKET_BRANCH",
    "SYSTEM_PULLREQUEST_SOURCEBRANCH",
    "BUILD_SOURCEBRANCH",
    "CHANGE_BRANCH",
    "BRANCH_NAME",
    "GIT_BRANCH",
)
_COMMIT_VARIABLES = (
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "BUILDKITE_COMMIT",
    "CIRCLE_SHA1",
    "BITBUCKET_COMMIT",
    "BUILD_SOURCEVERSION",
    "GIT_COMMIT",
)
# What HEAD names in a repository whose refs are in a reftable.
_REFTABLE = "refs/heads/.invalid"
_MAX_BRANCH = 200


def commit_and_branch(folder: Path) -> tuple[str | None, str | None]:
    """CI's variables supply what git does not know, such as the branch of a detached checkout."""
    commit, ref = _head(folder)
    commits = (commit, *(os.environ.get(name, "") for name in _COMMIT_VARIABLES))
    refs = (ref, *(os.environ.get(name, "").strip() for name in _BRANCH_VARIABLES))
    branch = next(filter(None, refs), "").removeprefix("refs/heads/")[:_MAX_BRANCH]
    return next(filter(_COMMIT.fullmatch, commits), None), branch or None


def _head(folder: Path) -> tuple[str, str]:
    checkout = next(filter(None, map(checkout_at, (folder, *folder.parents))), None)
    if checkout is None:
        return "", ""
    git = checkout.folder / ".git"
    # In a worktree or a submodule it is a file, which names the folder.
    link = _read(git).removeprefix("gitdir:").strip()
    head = _read((checkout.folder / link if link else git) / "HEAD")
    if not head.startswith("ref:"):
        return head, ""
    ref = head.removeprefix("ref:").strip()
    if ref == _REFTABLE:
        return _ask_git(checkout.folder)
    if commit := _read(checkout.repository / ref):
        return commit, ref
    packed = _read(checkout.repository / "packed-refs") + "\n"
    return packed.partition(f" {ref}\n")[0].rpartition("\n")[2], ref


def _ask_git(folder: Path) -> tuple[str, str]:
    import subprocess

    command = ["git", "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return "", ""
    commit, _, ref = done.stdout.decode(errors="replace").strip().partition("\n")
    return commit, "" if ref == "HEAD" else ref


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace").strip()
    except (OSError, ValueError):
        return ""
