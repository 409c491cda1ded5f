"""JUnit XML: red exactly when the exit code is not 0, and small enough for GitLab to accept."""

from collections import Counter
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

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
        self._names: Counter[tuple[str, str]] = Counter()

    def render(self, verdict: Verdict) -> bytes:
        suites = [self._suite(suite, verdict.policy) for suite in verdict.suites]
        root = ElementTree.Element("testsuites", name="evalgate")
        root.extend([_element(suite) for suite in suites + self._invocation(verdict)])
        for count in ("tests", "failures", "errors"):
            root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
        root.set("time", _seconds(verdict.duration_ms / 1000))
        ElementTree.indent(root, space="")
        body = ElementTree.tostring(root, encoding="unicode")
        return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'.encode()

    def _suite(self, suite: SuiteVerdict, policy: Policy) -> TestSuite:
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
        tests = [self._case(name, suite, case) for case in suite.cases]
        return TestSuite(
            name,
            tests + [self._check(name, check) for check in checks_of(suite)],
            file=result.file and one_line(result.file),
            properties={key: value for key, value in facts.items() if value is not None},
            stdout=_clip("\n".join(notes), _MAX_DETAIL),
        )

    def _case(self, classname: str, suite: SuiteVerdict, case: CaseVerdict) -> TestCase:
        test = self._test(classname, case.result.name)
        test.elapsed_sec = sum(attempt.duration_ms for attempt in case.result.attempts) / 1000
        notes = [outcome_line(outcome) for outcome in case.warnings]
        if case.flaky and case.status == "passed":
            notes.append(repeats_line(suite.result, case))
        if notes:
            test.stdout = _clip("\n".join(f"warning: {note}" for note in notes), self._text_room)
        if case.status == "passed":
            return test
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
        if not case.blocking:
            test.add_skipped_info(message, text)
        elif case.status == "failed":
            test.add_failure_info(message, text, case.status)
        else:
            test.add_error_info(message, text, case.status)
        return test

    def _check(self, classname: str, check: SuiteCheck) -> TestCase:
        test = self._test(classname, check.name)
        message = printable(shorten(check.reason, self._message_room))
        if check.status == "passed":
            test.stdout = message
        elif check.status == "skipped":
            test.add_skipped_info(message, message)
        else:
            text = _clip(describe_check(check, self._command), self._text_room)
            if not check.blocking:
                test.stdout = f"warning: {text}"
            elif check.status == "failed":
                test.add_failure_info(message, text, check.status)
            else:
                test.add_error_info(message, text, check.status)
        return test

    def _invocation(self, verdict: Verdict) -> list[TestSuite]:
        """What went wrong outside any case, as one suite for each file concerned."""
        tests: dict[str | None, list[TestCase]] = {}
        if shard := verdict.shard:
            test = self._test("evalgate", f"shard {shard.index}/{shard.count}")
            test.add_skipped_info(SHARD_NOTE, SHARD_NOTE)
            tests[None] = [test]
        for file, kind, message in errors_outside_cases(verdict):
            test = self._test("evalgate", file or kind)
            text = with_file(file, message)
            test.add_error_info(_clip(text, _MAX_MESSAGE) or kind, _clip(text, _MAX_DETAIL), kind)
            tests.setdefault(file and one_line(file), []).append(test)
        return [TestSuite(file or "evalgate", cases, file=file) for file, cases in tests.items()]

    def _test(self, classname: str, name: str) -> TestCase:
        """A testcase with a unique name: cleaned names can collide, and GitLab hides duplicates."""
        unique = name = _name(name)
        while self._names[classname, unique]:
            self._names[classname, name] += 1
            unique = f"{name} ({self._names[classname, name]})"
        self._names[classname, unique] = 1
        return TestCase(unique, classname, elapsed_sec=0.0)


def _element(suite: TestSuite) -> ElementTree.Element:
    """junit-xml's element, brought into line with the schema that Jenkins validates against."""
    element: ElementTree.Element = suite.build_xml_doc()
    del element.attrib["disabled"]
    element.set("time", _seconds(sum(test.elapsed_sec for test in suite.test_cases)))
    for test, child in zip(suite.test_cases, element.iterfind("testcase"), strict=True):
        child.set("time", _seconds(test.elapsed_sec))
    return element


def _seconds(seconds: float) -> str:
    return f"{seconds:.3f}" if seconds > 0 else "0"


def _name(text: str) -> str:
    return one_line(shorten(text, _MAX_NAME))


def _clip(text: str, limit: int) -> str:
    return printable(shorten_middle(text, limit))
