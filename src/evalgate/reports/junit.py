"""JUnit XML: red exactly when the exit code is not 0, and small enough for GitLab to accept.

Elements are written straight to text, since ElementTree takes a tenth of a large run's time.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalgate.gate.cases import notable_cases
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import CaseVerdict, Policy, SuiteVerdict, Verdict
from evalgate.reports.failure import (
    describe_in_suite,
    errors_outside_cases,
    outcome_line,
    reason,
    repeats_line,
    suite_notes,
    with_file,
)
from evalgate.reports.findings import finding_lines
from evalgate.reports.spend import replay_line
from evalgate.reports.summary import SHARD_NOTE
from evalgate.reports.thresholds import SuiteCheck, checks_of, describe_check
from evalgate.schema.text import one_line, printable, shorten, shorten_middle

_MAX_BYTES = 29_000_000
# Characters of detail for all cases together, and the most and least for one.
_TOTAL_DETAIL = 20_000_000
_MAX_DETAIL = 16_000
_MIN_DETAIL = 40
_MAX_MESSAGE = 1000
_MAX_NAME = 500
_TAGS = {"failed": "failure", "skipped": "skipped"}
_IN_ATTRIBUTES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
    | {space: f"&#{ord(space):02};" for space in "\t\n\r"}
)
_NEEDS_ESCAPE = re.compile('[&<>"\t\n\r]')


def render_junit(verdict: Verdict, command: str) -> bytes:
    detailed = sum(
        (case.status != "passed") + bool(case.warnings or case.flaky)
        for suite in verdict.suites
        for case in notable_cases(suite.cases)
    )
    detailed += sum(len(suite.thresholds) for suite in verdict.suites)
    detail = min(_MAX_DETAIL, _TOTAL_DETAIL // max(detailed, 1))
    while True:
        data = _Document(command, max(detail, _MIN_DETAIL)).render(verdict)
        if len(data) <= _MAX_BYTES or detail <= _MIN_DETAIL:
            return data
        # Escapes and non-Latin text take several bytes a character.
        detail = int(detail * 0.7 * _MAX_BYTES / len(data))


class _Document:
    def __init__(self, command: str, detail: int) -> None:
        self._command = command
        self._message_room = min(_MAX_MESSAGE, detail // 3)
        self._text_room = detail - self._message_room
        self._names: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def render(self, verdict: Verdict) -> bytes:
        suites = [self._suite(suite, verdict.policy) for suite in verdict.suites]
        suites += self._invocation(verdict)
        tests, failures, errors = _counts(suites, "testcase", "failure", "error")
        attributes = _attributes(
            name="evalgate",
            tests=tests,
            failures=failures,
            errors=errors,
            time=_seconds(verdict.duration_ms / 1000),
        )
        body = _parent("testsuites", attributes, suites)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'.encode()

    def _suite(self, suite: SuiteVerdict, policy: Policy) -> str:
        result = suite.result
        name = _name(result.title)
        facts = {"score": suite.score, "minScore": result.min_score, "runId": result.run_id}
        notes = [f"warning: {text}" for text in suite_notes(result)]
        if suite.comparison is not None:
            notes.append(comparison_sentence(suite.comparison, policy))
            notes += [line for line, _ in finding_lines(suite)]
        if replayed := replay_line(result):
            facts["replayed"] = "true"
            notes.insert(0, f"replayed: {replayed}")
        for metric, summary in suite.metrics.items():
            facts[f"metric.{_name(metric)}"] = summary.mean
        seconds = [_seconds_of(case) for case in suite.cases]
        classname = _escape(name)
        tests = [
            self._test(classname, case.result.name, self._details(suite, case), taken)
            for case, taken in zip(suite.cases, seconds, strict=True)
        ]
        tests += [
            self._test(classname, check.name, self._check(check)) for check in checks_of(suite)
        ]
        file = result.file and one_line(result.file)
        known = {key: value for key, value in facts.items() if value is not None}
        printed = _clip("\n".join(notes), _MAX_DETAIL)
        return _test_suite(name, file, tests, sum(seconds), known, printed)

    def _details(self, suite: SuiteVerdict, case: CaseVerdict) -> list[str]:
        details = [] if case.status == "passed" else [self._miss(suite, case)]
        if not (case.warnings or case.failures):
            return details
        notes = [outcome_line(outcome) for outcome in case.warnings]
        if case.flaky and case.status == "passed":
            notes.append(repeats_line(suite.result, case))
        printed = "\n".join(f"warning: {note}" for note in notes)
        return details + _printed(_clip(printed, self._text_room))

    def _miss(self, suite: SuiteVerdict, case: CaseVerdict) -> str:
        why = reason(case)
        if case.repeats > 1:
            why = f"{why} ({repeats_line(suite.result, case)})"
        if not case.blocking:
            why = f"{case.status}, {case.excuse}: {why}"
        message = printable(shorten(why, self._message_room))
        text = describe_in_suite(suite, case, self._command)
        if len(text) > self._text_room:
            # Both ends are kept, so the reason goes first to be sure of its place.
            text = _clip(f"{message}\n{text}", self._text_room)
        return _result(case.status if case.blocking else "skipped", message, text)

    def _check(self, check: SuiteCheck) -> list[str]:
        message = printable(shorten(check.reason, self._message_room))
        if check.status == "passed":
            return _printed(message)
        if check.status == "skipped":
            return [_result("skipped", message, message)]
        text = _clip(describe_check(check, self._command), self._text_room)
        if check.blocking:
            return [_result(check.status, message, text)]
        return _printed(f"warning: {text}")

    def _invocation(self, verdict: Verdict) -> list[str]:
        """What went wrong outside any case, as one suite for each file concerned."""
        tests: dict[str | None, list[str]] = {}
        if shard := verdict.shard:
            skipped = _result("skipped", SHARD_NOTE, SHARD_NOTE)
            tests[None] = [self._test("evalgate", f"shard {shard.index}/{shard.count}", [skipped])]
        for file, kind, message in errors_outside_cases(verdict):
            text = with_file(file, message)
            summary, detail = _clip(text, _MAX_MESSAGE) or kind, _clip(text, _MAX_DETAIL)
            error = _leaf("error", _attributes(type=kind, message=summary), detail)
            test = self._test("evalgate", file or kind, [error])
            tests.setdefault(file and one_line(file), []).append(test)
        return [_test_suite(file or "evalgate", file, cases) for file, cases in tests.items()]

    def _test(self, classname: str, name: str, details: list[str], seconds: float = 0) -> str:
        """A testcase with a unique name: cleaned names can collide, and GitLab hides duplicates.

        `classname` is escaped already.
        """
        taken = self._names[classname]
        unique = name = _name(name)
        while unique in taken:
            taken[name] += 1
            unique = f"{name} ({taken[name]})"
        taken[unique] = 1
        attributes = f' name="{_escape(unique)}" time="{_seconds(seconds)}" classname="{classname}"'
        return _parent("testcase", attributes, details)


def _test_suite(
    name: str,
    file: str | None,
    tests: list[str],
    seconds: float = 0,
    properties: Mapping[str, object] | None = None,
    printed: str = "",
) -> str:
    """Make a testsuite that fits the schema against which Jenkins validates."""
    errors, failures, skipped = _counts(tests, "error", "failure", "skipped")
    attributes = _attributes(
        errors=errors,
        failures=failures,
        name=name,
        skipped=skipped,
        tests=len(tests),
        time=_seconds(seconds),
        file=file or None,
    )
    listed = [
        _leaf("property", _attributes(name=key, value=value))
        for key, value in (properties or {}).items()
    ]
    facts = [_parent("properties", "", listed)] if listed else []
    return _parent("testsuite", attributes, [*facts, *_printed(printed), *tests])


def _result(status: str, message: str, text: str) -> str:
    """Say why a testcase did not pass."""
    attributes = _attributes(type=status, message=message or None)
    return _leaf(_TAGS.get(status, "error"), attributes, text)


def _printed(text: str) -> list[str]:
    return [_leaf("system-out", "", text)] if text else []


def _parent(tag: str, attributes: str, children: Sequence[str]) -> str:
    if not children:
        return f"<{tag}{attributes} />"
    return "\n".join([f"<{tag}{attributes}>", *children, f"</{tag}>"])


def _leaf(tag: str, attributes: str, text: str = "") -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"<{tag}{attributes}>{text}</{tag}>" if text else f"<{tag}{attributes} />"


def _attributes(**values: object) -> str:
    """Write those that are not None."""
    given = {key: str(value) for key, value in values.items() if value is not None}
    return "".join(f' {key}="{_escape(value)}"' for key, value in given.items())


def _escape(value: str) -> str:
    return value.translate(_IN_ATTRIBUTES) if _NEEDS_ESCAPE.search(value) else value


def _counts(elements: list[str], *tags: str) -> list[int]:
    """Count elements at any depth. Text is escaped, so each "<" begins a tag."""
    text = "".join(elements)
    return [text.count(f"<{tag} ") for tag in tags]


def _seconds_of(case: CaseVerdict) -> float:
    total_ms = 0.0
    for attempt in case.result.attempts:
        total_ms += attempt.duration_ms
    return total_ms / 1000


def _seconds(seconds: float) -> str:
    return f"{seconds:.3f}" if seconds > 0 else "0"


def _name(text: str) -> str:
    name = shorten(text, _MAX_NAME)
    return name if name.isascii() and name.isprintable() else one_line(name)


def _clip(text: str, limit: int) -> str:
    return printable(shorten_middle(text, limit))
