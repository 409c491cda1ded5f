import io
import os
import select
import shlex

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.results import saying, suite

from evalgate.gate.verdict import Policy, decide
from evalgate.reports.console import Console
from evalgate.reports.terminal import table
from evalgate.schema.results import Results


def shown(results, encoding="utf-8", **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    Console(stream, command="evalgate run", **options).show(decide(results, Policy()))
    return stream.buffer.getvalue().decode(encoding)


def test_a_failure_says_where_what_and_how_to_rerun():
    stored = suite("PF")
    stored.ensure, stored.run_id = "unchanged", "run_1"
    assert shown(Results([stored])).splitlines() == [
        "",
        "FAIL evals/bot_eval.py:2  flow:bot › case 1",
        '  contains("refund")',
        "    it is not in the output",
        "  output: no",
        "  rerun:  evalgate run evals/bot_eval.py --case 'case 1'",
        "",
        "FAIL flow:bot  1/2 passed  score 0.50 (95% interval 0.09-0.91)  unchanged  run run_1",
        "",
        "FAILED 1 passed, 1 failed (0.0 s, exit 1)",
    ]


def test_an_outage_has_no_score_to_mistake_for_a_drop():
    assert "UNDECIDED flow:bot  1/3 passed  no score\n" in shown(Results([suite("PUU")]))
    assert "FAIL flow:bot  1/3 passed  score 0.33" in shown(Results([suite("PFU")]))


def test_detail_is_capped_and_shared_between_suites():
    text = shown(Results([suite("F" * 100 + "U" * 50), suite("E", name="second")]))
    assert text.count("FAIL evals") == 29
    assert "second › case 0\n  KeyError: 'id'\n    bot.py:3 in triage" in text
    assert "71 more cases failed" in text
    assert text.count("the index is down") == 1
    assert "49 more cases for the same reason" in text


def tolerant(statuses):
    result = suite(statuses, name="tolerant")
    result.min_score = 0.5
    return result


def test_misses_that_do_not_block_are_a_short_list_unless_verbose():
    results = Results([tolerant("P" * 60 + "F" * 40)])
    lines = shown(results).splitlines()
    assert lines[1:3] == [
        "Missed, and not blocking (40); -v gives the detail:",
        '  tolerant › case 60 (within min_score 0.5): contains("refund"): it is not in the output',
    ]
    assert (lines[7], len(lines)) == ("  … and 35 more", 12)
    assert shown(results, verbose=True).count("FAIL evals") == 30


def test_quiet_prints_only_what_blocks_and_the_verdict():
    excused = tolerant("PPPFU")
    excused.warnings.append("a warning")
    assert shown(Results([excused]), quiet=True).split()[0] == "PASSED"
    text = shown(Results([excused, suite("PF")]), quiet=True)
    assert text.splitlines()[:-1] == shown(Results([suite("PF")])).splitlines()[:-1]


def test_a_score_is_not_rounded_up_to_the_mark_it_missed():
    assert "score 0.999 " in shown(Results([suite("P" * 999 + "F")]))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("--strict", ["--case=--strict"]),
        ("it's $(x)", ["--case", "it's $(x)"]),
    ],
)
def test_the_rerun_line_can_be_pasted(name, words):
    failing = suite("F")
    failing.cases[0].name = name
    (line,) = (line for line in shown(Results([failing])).splitlines() if "rerun:" in line)
    assert shlex.split(line)[4:] == words


@given(st.lists(st.sampled_from([*":#[\n\r \xa0x\ud800", "::", "##[", "\x1b[0m", "\x1b"])))
@example(["::add-mask::x\n  ::error::y ##[error]z #\x1b[0m#[group]"])
def test_text_is_never_a_command_or_an_escape(pieces):
    text = shown(saying("".join(pieces)))
    assert not any(line.strip().startswith("::") for line in text.splitlines())
    assert "##[" not in text
    assert "\x1b" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_markup_is_unchanged_in_any_encoding(encoding):
    assert "output: {{ 2+2 }} {x} %s [bold] " in shown(
        saying("{{ 2+2 }} {x} %s [bold] 語"), encoding
    )


def test_a_reader_that_went_away_leaves_nothing_to_fail_at_exit():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stream:
        console = Console(stream, command="evalgate run")
        console.warn("nobody reads this")
        assert os.path.samestat(os.fstat(writer), os.stat(os.devnull))
    console.warn("nor this")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_live_bar(monkeypatch, no_color):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    reader, writer = os.openpty()
    running = suite("PP", name="[bold]bot")

    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([reader], [], [], 30)[0], seen
            seen += os.read(reader, 4096)
        return seen

    with open(writer, "w", encoding="utf-8") as stream:
        console = Console(stream, command="evalgate run")
        console.begin(2, Policy())
        console.case_finished(running, running.cases[0])
        assert b"[1/2]" in read_until(b"[bold]bot  1 passed")
        console.show(decide(Results([running]), Policy()))
        assert (b"\x1b[1;32mPASSED" in read_until(b"exit 0")) == (not no_color)
    os.close(reader)


def test_a_table_aligns_wide_characters_and_keeps_rows_on_one_line():
    assert table(["name", "n"], [["日本語", 1], ["a\nb", None]]).splitlines() == [
        "name    n",
        "日本語  1",
        r"a\nb",
    ]
