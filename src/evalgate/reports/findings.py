"""Lists what a comparison found of single cases, tags and thresholds, for every report."""

from evalgate.gate.comparison import Finding
from evalgate.gate.verdict import SuiteVerdict
from evalgate.schema.text import plural

_MAX_LINES = 10


def findings_in(suite: SuiteVerdict) -> list[Finding]:
    """The suite's findings, the most urgent first."""
    return suite.comparison.findings if suite.comparison else []


def finding_lines(suite: SuiteVerdict) -> list[tuple[str, str]]:
    """The first findings' sentences, which hold users' words, each with its status."""
    findings = findings_in(suite)
    lines = [(each.sentence, str(each.status)) for each in findings[:_MAX_LINES]]
    if (rest := len(findings) - _MAX_LINES) > 0:
        lines.append((f"… and {plural(rest, 'more finding')}; --json FILE lists all.", "noise"))
    return lines


def blocks(finding: Finding) -> bool:
    return finding.status in ("failed", "undecided")
