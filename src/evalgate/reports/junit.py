"""JUnit XML: red exactly when the exit code is not 0, and small enough for GitLab to accept."""

from collections import defaultdict
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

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


def render_junit(verdict: Verdict, command: str) -> bytes:
    detailed = sum(
        (case.status != "passed") + bool(case.warnings or case.flaky)
        for suite in verdict.suites
        for case in suite.cases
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
        root = Element("testsuites", name="evalgate")
        root.extend(suites + self._invocation(verdict))
        for count in ("tests", "failures", "errors"):
            root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
        root.set("time", _seconds(verdict.duration_ms / 1000))
        ElementTree.indent(root, space="")
        body = ElementTree.tostring(root, encoding="unicode")
        return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'.encode()

    def _suite(self, suite: SuiteVerdict, policy: Policy) -> Element:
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
        tests = [
            self._case(self._test(name, case.result.name, taken), suite, case)
            for case, taken in zip(suite.cases, seconds, strict=True)
        ]
        tests += [self._check(name, check) for check in checks_of(suite)]
        file = result.file and one_line(result.file)
        known = {key: value for key, value in facts.items() if value is not None}
        printed = _clip("\n".join(notes), _MAX_DETAIL)
        return _test_suite(name, file, tests, sum(seconds), known, printed)

    def _case(self, test: Element, suite: SuiteVerdict, case: CaseVerdict) -> Element:
        if case.status != "passed":
            self._add_miss(test, suite, case)
        elif not (case.warnings or case.failures):
            return test
        notes = [outcome_line(outcome) for outcome in case.warnings]
        if case.flaky and case.status == "passed":
            notes.append(repeats_line(suite.result, case))
        if notes:
            _print(test, _clip("\n".join(f"warning: {note}" for note in notes), self._text_room))
        return test

    def _add_miss(self, test: Element, suite: SuiteVerdict, case: CaseVerdict) -> None:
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
        _add_result(test, case.status if case.blocking else "skipped", message, text)

    def _check(self, classname: str, check: SuiteCheck) -> Element:
        test = self._test(classname, check.name)
        message = printable(shorten(check.reason, self._message_room))
        if check.status == "passed":
            _print(test, message)
        elif check.status == "skipped":
            _add_result(test, "skipped", message, message)
        else:
            text = _clip(describe_check(check, self._command), self._text_room)
            if check.blocking:
                _add_result(test, check.status, message, text)
            else:
                _print(test, f"warning: {text}")
        return test

    def _invocation(self, verdict: Verdict) -> list[Element]:
        """What went wrong outside any case, as one suite for each file concerned."""
        tests: dict[str | None, list[Element]] = {}
        if shard := verdict.shard:
            test = self._test("evalgate", f"shard {shard.index}/{shard.count}")
            _add_result(test, "skipped", SHARD_NOTE, SHARD_NOTE)
            tests[None] = [test]
        for file, kind, message in errors_outside_cases(verdict):
            test = self._test("evalgate", file or kind)
            text = with_file(file, message)
            summary, detail = _clip(text, _MAX_MESSAGE) or kind, _clip(text, _MAX_DETAIL)
            SubElement(test, "error", type=kind, message=summary).text = detail
            tests.setdefault(file and one_line(file), []).append(test)
        return [_test_suite(file or "evalgate", file, cases) for file, cases in tests.items()]

    def _test(self, classname: str, name: str, seconds: float = 0) -> Element:
        """A testcase with a unique name: cleaned names can collide, and GitLab hides duplicates."""
        taken = self._names[classname]
        unique = name = _name(name)
        while unique in taken:
            taken[name] += 1
            unique = f"{name} ({taken[name]})"
        taken[unique] = 1
        attributes = {"name": unique, "time": _seconds(seconds), "classname": classname}
        return Element("testcase", attributes)


def _test_suite(
    name: str,
    file: str | None,
    tests: list[Element],
    seconds: float = 0,
    properties: Mapping[str, object] | None = None,
    printed: str = "",
) -> Element:
    """Make a testsuite that fits the schema against which Jenkins validates."""
    found = [child.tag for test in tests if len(test) for child in test]
    suite = Element(
        "testsuite",
        errors=str(found.count("error")),
        failures=str(found.count("failure")),
        name=name,
        skipped=str(found.count("skipped")),
        tests=str(len(tests)),
        time=_seconds(seconds),
    )
    if file:
        suite.set("file", file)
    if properties:
        listed = SubElement(suite, "properties")
        for key, value in properties.items():
            SubElement(listed, "property", name=key, value=str(value))
    _print(suite, printed)
    suite.extend(tests)
    return suite


def _add_result(test: Element, status: str, message: str, text: str) -> None:
    """Say why a testcase did not pass."""
    result = SubElement(test, _TAGS.get(status, "error"), type=status)
    if message:
        result.set("message", message)
    result.text = text


def _print(parent: Element, text: str) -> None:
    if text:
        SubElement(parent, "system-out").text = text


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
