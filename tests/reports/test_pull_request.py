import io
import re
from urllib.parse import unquote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.results import saying, suite

from evalgate.gate.verdict import Policy, decide
from evalgate.reports.files import ReportFiles
from evalgate.reports.github import GitHubActions
from evalgate.reports.markdown import render_markdown
from evalgate.schema.results import Results

PIECES = ["`", "```", "`" * 300, "|", "\\", "\n", "\r", " ", "<img src=x>", "[a](b)", "@team", "# "]


def markdown(results):
    return render_markdown(decide(results, Policy()), "evalgate run").decode()


def obeyed(log):
    """The lines that GitHub's runner would take for commands."""
    commands, resume = [], None
    for line in map(str.strip, log.splitlines()):
        if resume:
            resume = None if line == resume else resume
        elif line.startswith("::stop-commands::"):
            resume = f"::{line.split('::')[2]}::"
        elif line.startswith("::") or "##[" in line:
            commands.append(line)
    assert resume is None
    return commands


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))

    def publish(results):
        log = io.StringIO()
        with GitHubActions(log, tmp_path / "app") as github:
            github.publish(decide(results, Policy()), "evalgate run")
        return log.getvalue()

    return publish


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("\n```\n<script>\n\\| ![a](https://example.com) a@example.com")
def test_users_words_are_only_ever_code(text):
    results = saying(f"{text}WORDS{text}")
    results.suites[0].drift = [{"name": f"{text}WORDS", "change": "edited"}]
    blocks = MarkdownIt().enable("table").parse(markdown(results))
    inline = [child for block in blocks for child in block.children or []]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not [t for t in inline if t.type == "text" and re.search("WORDS|@|<", t.content)]
    assert "html_block" not in {block.type for block in blocks}
    cells = [blocks[i + 1].content for i, block in enumerate(blocks) if block.type == "td_open"]
    assert cells[2:4] == ["0/3", "0.00"]


def test_a_huge_run_fits_one_comment_and_says_what_it_left_out():
    suites = [suite("P", name=f"fine {n}") for n in range(500)]
    suites += [saying("語" * 3000).suites[0] for _ in range(40)]
    text = markdown(Results(suites))
    assert len(text.encode()) < 65_000
    assert text.startswith("## evalgate: FAILED")
    assert "| FAIL |" in text
    assert "more; `--json FILE` lists all" in text


def test_the_markdown_file_is_incomplete_until_the_verdict_replaces_it(tmp_path):
    path = tmp_path / "summary.md"
    drifted = suite("P")
    drifted.drift = [{"name": "refund", "change": "disabled"}]
    ReportFiles({"markdown": path}).write(Results([drifted]), Policy())
    assert "disabled outside the repository: refund" in path.read_text("utf-8")
    ReportFiles({"markdown": path}).mark_incomplete()
    assert "incomplete" in path.read_text("utf-8")
    assert "PASSED" not in path.read_text("utf-8")


def test_nothing_is_published_outside_github(publish, monkeypatch, tmp_path):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert publish(Results([suite("F")])) == ""
    assert not (tmp_path / "summary.md").exists()


def test_ten_annotations_are_shared_between_suites(publish):
    commands = obeyed(publish(Results([suite("F" * 40), suite("PE", name="a,b: 5%\nc")])))
    errors = [line for line in commands if line.startswith("::error ")]
    assert len(errors) == 10
    place = "::error file=app/evals/bot_eval.py,line=2,title=a%2Cb%3A 5%25\\nc › case 1::"
    (crash,) = [line for line in errors if line.startswith(place)]
    assert "\n  KeyError: 'id'\n" in unquote(crash)
    assert "31 more errors" in commands[-1]


def test_an_annotation_is_one_line_within_the_limit(publish):
    commands = obeyed(publish(saying("%\r\n::add-mask::x ##[error]語" * 500)))
    assert len(commands) == 4
    for line in commands:
        assert line.startswith("::error ")
        assert len(line.split("::", 2)[2].encode()) <= 4096


def test_a_miss_that_does_not_block_is_not_an_error(publish):
    (line,) = obeyed(publish(Results([suite("PF", min_score=0.5)])))
    assert line.startswith("::warning ")


def test_the_summary_is_appended_while_there_is_room(publish, tmp_path):
    path = tmp_path / "summary.md"
    path.write_text("earlier")
    publish(Results([suite("P")]))
    assert path.read_text("utf-8").startswith("earlier\n\n## evalgate: PASSED")
    path.write_text("x" * (2**20 - 50))
    assert "warning: cannot add to the step summary" in publish(Results([suite("P")]))
    assert path.stat().st_size < 2**20


def test_nothing_a_target_prints_is_obeyed_and_a_lost_summary_is_a_warning(project):
    project.suite(
        """
        import subprocess

        def bot():
            print("  ::add-mask::x")
            subprocess.run(["printf", "::add-mask::y\\\\n##[error]z unfinished"])
            return "::add-mask::x ##[error]x"

        suite = define_eval(target=bot, cases=[Case("refund", expect=[contains("sent")])])
        """,
        "app/smoke_eval.py",
    )
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.root)}
    env["GITHUB_STEP_SUMMARY"] = str(project.root / "missing" / "summary.md")
    done = project.gate("--cwd", "app", "--markdown", "out.md", env=env)
    assert done.code == 1, done.output
    (line,) = obeyed(done.stdout)
    assert line.startswith("::error file=app/smoke_eval.py,line=10,")
    assert "warning: cannot add to the step summary" in done.stdout
    assert "flow:bot › refund" in (project.root / "out.md").read_text("utf-8")
