"""A summary for a pull request, small enough for one comment.

Users' and models' words appear only as code, where no HTML, link, image or mention is rendered.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import SuiteVerdict, Verdict
from evalgate.reports.failure import (
    Entry,
    describe_fix,
    describe_in_suite,
    entries_of,
    fixed_cases,
    most_urgent,
    suite_notes,
    with_file,
)
from evalgate.reports.findings import finding_lines
from evalgate.reports.summary import (
    SUITE_LABELS,
    conclusion,
    interval_text,
    is_scored,
    measurements,
    name_text,
    run_notes,
    score_text,
    suite_facts,
    variant_tables,
)
from evalgate.reports.tables import Measurements, Quoted, Table
from evalgate.reports.terminal import safe
from evalgate.reports.thresholds import describe_check, describe_disagreement, unmet_checks
from evalgate.schema.text import one_line, shorten, shorten_middle

# A GitHub comment holds 65,536 characters. Each section has its share, and passes on the rest.
_SHARES = {
    "errors": 6_000,
    "table": 6_000,
    "variants": 4_000,
    "thresholds": 6_000,
    "suites": 8_000,
    "blocking": 14_000,
    "warnings": 4_000,
    "metrics": 7_000,
    "others": 3_000,
    "fixed": 2_000,
    "disagreements": 2_000,
}
_MAX_BLOCKS = 30
_MAX_DISAGREEMENTS = 10
_MAX_BLOCK_BYTES = 2_500
_BACKTICKS = re.compile("`+")
# Renderers disagree about very long runs of backticks, and about a backslash before a pipe.
_AMBIGUOUS = re.compile(r"`{16}(?=`)|\\(?=\|)")
_TABLE_HEAD = "| Verdict | Suite | Passed | Score | 95% interval |\n|---|---|--:|--:|--:|"


def render_markdown(verdict: Verdict, command: str) -> bytes:
    word, counts = conclusion(verdict)
    page = _Page(f"## evalgate: {word}\n\n{counts}")
    problems = [with_file(problem.file, problem.message) for problem in verdict.problems]
    page.add("errors", "### Errors", map(_block, problems), len(problems))
    suites = sorted(verdict.suites, key=lambda suite: suite.passed)
    page.add("table", _TABLE_HEAD, map(_row, suites), len(suites), joint="\n")
    tables = [f"#### {_name(name)}\n\n{_table(t)}" for name, t in variant_tables(verdict).items()]
    page.add("variants", "### Variants", tables, len(tables))
    unmet = unmet_checks(verdict)
    blocks = (_block(describe_check(check, command)) for check in unmet[:_MAX_BLOCKS])
    page.add("thresholds", "### Thresholds not met", blocks, len(unmet))
    details = [text for suite in suites if (text := _details(suite, verdict))]
    page.add("suites", "### Suites", details, len(details))

    entries = entries_of(verdict)

    def add_cases(section: str, heading: str, chosen: list[Entry]) -> None:
        shown = most_urgent(chosen, _MAX_BLOCKS)
        blocks = (_block(describe_in_suite(suite, case, command)) for suite, case in shown)
        page.add(section, f"### {heading}", blocks, len(chosen))

    add_cases("blocking", "Blocking", [entry for entry in entries if entry[1].blocking])
    warnings = _warnings(verdict)
    page.add("warnings", "### Warnings", warnings, len(warnings), joint="\n")
    measured = [(suite.result, found) for suite in suites if (found := measurements(suite))]
    # Every suite's figures come before any suite's matrix, in case there is no room for all.
    parts = [_summaries(suite.title, found) for suite, found in measured]
    parts += [part for suite, found in measured for part in _labels(suite.title, found)]
    page.add("metrics", "### Metrics", parts, len(parts))
    others = [(s, c) for s, c in entries if not c.blocking and (c.status != "passed" or c.warnings)]
    add_cases("others", "Not blocking", others)
    fixed = fixed_cases(verdict)
    blocks = (_block(describe_fix(suite, case)) for suite, case in fixed[:_MAX_BLOCKS])
    page.add("fixed", "### Fixed", blocks, len(fixed))
    differing = [(suite, each) for suite, found in measured for each in found.disagreements]
    blocks = (_block(describe_disagreement(*each)) for each in differing[:_MAX_DISAGREEMENTS])
    page.add("disagreements", "### Disagreements", blocks, len(differing))
    return f"{page.text}\n".encode()


class _Page:
    def __init__(self, text: str) -> None:
        self.text = text
        self._room = 0

    def add(
        self, section: str, heading: str, items: Iterable[str], count: int, joint: str = "\n\n"
    ) -> None:
        """Adds as many whole items as fit, out of `count`."""
        self._room += _SHARES[section]
        if count == 0:
            return
        kept = []
        for item in items:
            size = len(item.encode()) + len(joint)
            if size <= self._room:
                self._room -= size
                kept.append(item)
        self.text += "\n\n" + joint.join([heading, *kept])
        if rest := count - len(kept):
            self.text += f"\n\n… and {rest:,} more; `--json FILE` lists all."


def _row(suite: SuiteVerdict) -> str:
    cells = [
        SUITE_LABELS[suite.status],
        _name(suite.result.title).replace("|", r"\|"),
        f"{suite.passed_cases:,}/{suite.total_cases:,}",
        *((score_text(suite), interval_text(suite)) if is_scored(suite) else ("no score", "")),
    ]
    return f"| {' | '.join(cells)} |"


def _details(suite: SuiteVerdict, verdict: Verdict) -> str:
    result = suite.result
    facts = suite_facts(suite, lambda name: _name(shorten(name, 60)))
    if result.min_score < 1:
        facts.append(f"`min_score`: {result.min_score:g}")
    if result.run_id:
        facts.append(f"run: {_name(result.run_id)}")
    parts = ["\n".join(f"- {fact}" for fact in facts)] if facts else []
    if (comparison := suite.comparison) is not None:
        # The sentence names metrics.
        as_code = {_name(name): change for name, change in comparison.metrics.items()}
        parts.insert(0, comparison_sentence(replace(comparison, metrics=as_code), verdict.policy))
        if found := finding_lines(suite):
            parts.insert(1, _block("\n".join(line for line, _ in found)))
    return "\n\n".join([f"#### {_name(result.title)}", *parts]) if parts else ""


def _summaries(suite: str, found: Measurements) -> str:
    return "\n\n".join([f"#### {_name(suite)}", *map(_table, found.summaries)])


def _labels(suite: str, found: Measurements) -> list[str]:
    if not found.labels:
        return []
    parts = [f"#### Labels of {_name(suite)}\n\n{''.join(map(_words, found.label_summary))}"]
    return parts + [_table(table) for table in found.labels]


def _table(table: Table) -> str:
    rule = ["--:" if column in table.numeric else "---" for column in range(len(table.headers))]
    lines = (
        " | ".join(_words(cell).replace("|", r"\|") for cell in row)
        for row in (table.headers, rule, *table.rows)
    )
    text = "\n".join(f"| {line} |" for line in lines)
    return f"{text}\n\n{table.note}".rstrip()


def _words(text: str) -> str:
    return _code(text) if isinstance(text, Quoted) else text


def _warnings(verdict: Verdict) -> list[str]:
    notes = [f"- {note}" for note in run_notes(verdict, _name)]
    return notes + [
        f"- {_name(suite.result.title)}: {_code(one_line(shorten(note, 1000)))}"
        for suite in verdict.suites
        for note in suite_notes(suite.result)
    ]


def _name(text: str) -> str:
    return _code(name_text(text))


def _code(line: str) -> str:
    line = _unambiguous(line)
    ticks = _longer_run(line, 1)
    padding = "" if line and line == line.strip("` ") else " "
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _block(text: str) -> str:
    text = _unambiguous(text).rstrip()
    if (size := len(text.encode())) > _MAX_BLOCK_BYTES:
        text = _unambiguous(shorten_middle(text, len(text) * _MAX_BLOCK_BYTES // size))
    fence = _longer_run(text, 3)
    # GitLab runs a comment's line that starts with a slash.
    return f"{fence}text\n{text}\n{fence}".replace("\n/", "\n /")


def _unambiguous(text: str) -> str:
    return _AMBIGUOUS.sub("\\g<0>\u200b", safe(text))


def _longer_run(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])
