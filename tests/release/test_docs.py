"""Runs every Python block of the manual, and follows its links.

A block is saved as a file, for the blocks after it on its page, when its info string has
title="name" or its first line is a comment that holds only the name.

Every model is the scripted provider, whose judges always pass. A suite whose target asks it for
an answer must run to a verdict, but need not pass.
"""

import re
import subprocess
import sys
import textwrap
from urllib.parse import unquote

import pytest
from support.project import REPO
from support.provider import Vectors, user_says, verdict

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)(`{3,})(\w*)([^\n]*)\n(.*?)^\1\2$", re.M | re.S)
TITLE = re.compile(r'title="([^"]+)"')
NAMING_COMMENT = re.compile(r"(?:#|//) *([\w./-]*\.\w+) *\n")
DEFINES_SUITES = re.compile(r"^\w+(: .+)? = [\[({\s]*define_eval\(", re.M)
LINK = re.compile(r"\]\(([^)\s]+)\)")

# These need an agent framework, and tests/apps runs them.
ON_FRAMEWORKS = ("langgraph.md", "openai-agents.md")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))


def blocks(page):
    """Each block's language, the file it names if any, and its text."""
    for _, _, language, info, body in FENCE.findall(page.read_text(encoding="utf-8")):
        text = textwrap.dedent(body)
        if title := TITLE.search(info):
            yield language, title[1], text
        elif comment := NAMING_COMMENT.match(text):
            # CSV and JSON have no comments, so there the line is only a caption.
            yield language, comment[1], text if language == "python" else text[comment.end() :]
        else:
            yield language, None, text


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    for link in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            name, _, anchor = unquote(link).partition("#")
            yield (page.parent / name if name else page).resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def reply(call):
    if "embed" in call.path.lower():
        return Vectors([[1.0, 0.0]] * len(call.inputs))
    if call.is_simulator:
        return user_says("That is all.", done=True)
    return verdict("pass") if call.is_judge else "A scripted answer."


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ON_FRAMEWORKS],
    ids=lambda page: str(page.relative_to(REPO)),
)
def test_python_blocks_run_and_their_suites_pass(project, provider, page):
    provider.script(reply)
    # As a proxy, the provider refuses any request that a block addresses to another host.
    proxies = {"http_proxy": provider.url, "https_proxy": provider.url, "no_proxy": "127.0.0.1"}
    project.env |= provider.env() | proxies
    for number, (language, name, text) in enumerate(blocks(page)):
        if name:
            project.write(name, text)
        if name and name.endswith(".eval.yaml"):
            done = project.gate(name)
            assert done.code == 0, f"{text}\n{done.output}"
        if language != "python":
            continue
        is_suite = DEFINES_SUITES.search(text)
        path = project.write(name or f"block{number}{'_eval' if is_suite else ''}.py", text)
        if path.name.endswith("_eval.py"):
            provider.calls.clear()
            done = project.gate(path.relative_to(project.root))
            scripted = any(not call.is_judge for call in provider.calls)
            assert done.code in ((0, 1) if scripted else (0,)), f"{text}\n{done.output}"
            # Two examples on a page may well give their suites one name.
            path.unlink()
        else:
            ran = subprocess.run(
                [sys.executable, path],
                cwd=project.root,
                env=project.env | {"PYTHONPATH": str(project.root)},
                capture_output=True,
                text=True,
            )
            assert ran.returncode == 0, f"{text}\n{ran.stderr}"


@each_page
def test_relative_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), f"{target}#{anchor}"


def test_the_readme_links_to_the_index_and_the_index_to_every_page():
    readme, index = REPO / "README.md", REPO / "docs" / "README.md"
    assert index.resolve() in dict(links(readme))
    listed = dict(links(index))
    assert {page for page in PAGES if page.resolve() not in listed} == {readme, index}


def test_the_quick_start_fails_as_shown(project):
    shown = {language: (name, text) for language, name, text in blocks(REPO / "docs" / "start.md")}
    name, suite = shown["python"]
    project.write(name, suite.replace("[-1]", "[0]"))

    done = project.gate()

    assert done.code == 1
    assert shown["text"][1] in done.output
