"""Graders of what a run said, and of how it ended."""

from dataclasses import KW_ONLY

from evalgate.graders import arguments
from evalgate.graders.arguments import Amount, Flag, OptionalCount, Text
from evalgate.graders.base import PASSED, Finding, Grader, OutputGrader, miss
from evalgate.graders.patterns import FLAGS, compile_pattern, is_found
from evalgate.graders.reading import NotJson, comparable, read_json, readings
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import first_difference
from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import plural, quote, shorten


class TextSearch(OutputGrader, abstract=True):
    """Looks for text in the output and in the strings inside it, all Unicode-normalized."""

    value: Text
    _: KW_ONLY
    case_sensitive: Flag = False

    def _is_in(self, output: str, case_sensitive: bool) -> bool:
        wanted = comparable(self.value, case_sensitive)
        return any(wanted in comparable(text, case_sensitive) for text in readings(output))


class contains(TextSearch):
    """Passes when the text is in the output."""

    def _grade_output(self, run: Run) -> Finding:
        if self._is_in(run.text, self.case_sensitive):
            return PASSED
        happened = "it does not" if run.text else "it is empty"
        if self.case_sensitive and self._is_in(run.text, False):
            happened = "it does so only in another letter case"
        return miss(f"expected the output to contain {quote(self.value)}, but {happened}")


class not_contains(TextSearch):
    """Passes when the text is not in the output."""

    def _grade_output(self, run: Run) -> Finding:
        if not self._is_in(run.text, self.case_sensitive):
            return PASSED
        return miss(f"expected the output not to contain {quote(self.value)}, but it does")


class matches_expected(OutputGrader):
    """Passes when the output equals the case's expected text, or its expected JSON value."""

    _: KW_ONLY
    case_sensitive: Flag = False

    def check_case(self, expected: Expected | None) -> None:
        self._usable(expected)

    def _usable(self, expected: Expected | None) -> Expected:
        if expected is None or (expected.text is None and expected.json is None):
            raise DefinitionError(
                f"{self.label} has nothing to compare with; "
                "give the case an expected text or JSON value. "
                'If a case file has it in another column, pass load_cases(expected="...").',
                path="expected",
            )
        return expected

    def _grade_output(self, run: Run) -> Finding:
        expected = self._usable(run.expectation)
        if expected.text is None:
            return _grade_json(run, expected.json)
        finding = self._grade_text(run, expected.text)
        if finding.passed or expected.json is None:
            return finding
        return _grade_json(run, expected.json)

    def _grade_text(self, run: Run, text: str) -> Finding:
        wanted, got = text.strip(), run.text.strip()
        if comparable(wanted, self.case_sensitive) == comparable(got, self.case_sensitive):
            return PASSED
        # A CSV cell can only spell a structure as text, and its spacing is not ours.
        if wanted.startswith(("{", "[")) and not isinstance(run.output, str):
            try:
                return _grade_json(run, read_json(wanted))
            except NotJson:
                pass
        return miss(f"expected {quote(wanted)}, but got {quote(got)}")


def _grade_json(run: Run, wanted: Json) -> Finding:
    if isinstance(wanted, str) and run.text == wanted:
        return PASSED
    try:
        difference = first_difference(wanted, read_json(run.text))
    except NotJson as error:
        return miss(f"{error}. The expected value is {quote(wanted)}")
    return miss(difference) if difference else PASSED


class regex(OutputGrader):
    """Passes when the pattern is found in the output. Flags are letters from "imsx"."""

    pattern: Text
    flags: str = ""

    def _validate(self) -> None:
        if not isinstance(self.flags, str) or not set(self.flags) <= set(FLAGS):
            raise arguments.refusal("flags", f'letters from "{FLAGS}", such as "i"', self.flags)
        self._store(flags="".join(sorted(set(self.flags))))
        compile_pattern(self.pattern, self.flags)

    def _grade_output(self, run: Run) -> Finding:
        if is_found(self.pattern, run.text, self.flags):
            return PASSED
        return miss(f"expected a match for /{shorten(self.pattern)}/, but the output has none")


class length(OutputGrader):
    """Passes when the output's length in characters is within the bounds, inclusive."""

    _: KW_ONLY
    min_chars: OptionalCount = None
    max_chars: OptionalCount = None

    def _validate(self) -> None:
        self._store(min_chars=self.min_chars or None)
        if self.max_chars is None:
            if self.min_chars is None:
                raise DefinitionError("any output would pass; give min_chars above 0, or max_chars")
        elif (self.min_chars or 0) > self.max_chars:
            raise DefinitionError(
                "min_chars is above max_chars, so no output could pass; swap them", path="minChars"
            )

    def _grade_output(self, run: Run) -> Finding:
        size = len(run.text)
        if self.min_chars is not None and size < self.min_chars:
            bound = f"at least {plural(self.min_chars, 'character')}"
        elif self.max_chars is not None and size > self.max_chars:
            bound = f"at most {plural(self.max_chars, 'character')}"
        else:
            return PASSED
        return miss(f"expected {bound}, but the output has {size:,}")


class latency(Grader):
    """Passes when the target took no longer than `max_ms` milliseconds."""

    max_ms: Amount

    def grade(self, run: Run) -> Finding:
        if run.duration_ms <= self.max_ms:
            return PASSED
        return miss(f"expected at most {self.max_ms:,} ms, but took {run.duration_ms:,.2f} ms")


class no_error(Grader):
    """Passes when the target did not raise, exit or time out."""

    def grade(self, run: Run) -> Finding:
        if run.error is None:
            return PASSED
        return miss(f"expected no error, but got: {shorten(run.error)}")
