"""Graders of what a run said, and of how it ended."""

from contextlib import suppress
from dataclasses import KW_ONLY
from functools import cached_property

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
from evalgate.schema.typography import look_alike, plain


class TextSearch(OutputGrader, abstract=True):
    """Looks for text in the output and in the strings inside it, whatever its typography."""

    value: Text
    _: KW_ONLY
    case_sensitive: Flag = False

    @cached_property
    def _is_about_typography(self) -> bool:
        """Whether the value is only marks such as an em dash, which must not find a hyphen."""
        reduced = plain(self.value)
        return reduced != self.value and reduced.isascii() and not any(map(str.isalnum, reduced))

    def _is_in(self, output: str, case_sensitive: bool) -> bool:
        keep = self._is_about_typography
        wanted = comparable(self.value, case_sensitive, keep_typography=keep)
        return any(
            wanted in comparable(text, case_sensitive, keep_typography=keep)
            for text in readings(output)
        )


class contains(TextSearch):
    """Passes when the text is in the output."""

    def _grade_output(self, run: Run) -> Finding:
        if self._is_in(run.text, self.case_sensitive):
            return PASSED
        happened = "it does not" if run.text else "it is empty"
        if self.case_sensitive and self._is_in(run.text, False):
            happened = "it does so only in another letter case"
        elif run.text:
            happened += self._look_alike(run.text)
        return miss(f"expected the output to contain {quote(self.value)}, but {happened}")

    def _look_alike(self, output: str) -> str:
        keep = self._is_about_typography
        wanted = comparable(self.value, True, keep_typography=keep)
        got = comparable("\n".join(readings(output)), True, keep_typography=keep)
        return look_alike(wanted, got, case_sensitive=self.case_sensitive, whole=False)


class not_contains(TextSearch):
    """Passes when the text is not in the output, nor in any reply of a conversation."""

    def _grade_output(self, run: Run) -> Finding:
        for number, turn in enumerate(run.turns, 1):
            if self._is_in(turn.reply, self.case_sensitive):
                # Quoted, because the excerpt of a long dialogue may leave this turn out.
                return miss(
                    f"expected no reply to contain {quote(self.value)}, but that of turn "
                    f"{number} does: {quote(turn.reply)}"
                )
        if not self._is_in(run.text, self.case_sensitive):
            return PASSED
        return miss(f"expected the output not to contain {quote(self.value)}, but it does")


class matches_expected(OutputGrader):
    """Passes when the output equals the case's expected text, JSON value or one of `any_of`."""

    _: KW_ONLY
    case_sensitive: Flag = False

    def check_case(self, expected: Expected | None) -> None:
        self._usable(expected)

    def _usable(self, expected: Expected | None) -> Expected:
        if expected is None or not expected.answers:
            raise DefinitionError(
                f"{self.label} has nothing to compare with; "
                "give the case an expected text or JSON value. "
                'If a case file has it in another column, pass load_cases(expected="...").',
                path="expected",
            )
        return expected

    def _grade_output(self, run: Run) -> Finding:
        expected = self._usable(run.expectation)
        answers = [(expected.text, True), (expected.json, False)]
        answers += [(answer, isinstance(answer, str)) for answer in expected.any_of or ()]
        misses = []
        for answer, is_text in answers:
            if answer is not None:
                finding = self._grade_text(run, answer) if is_text else _grade_json(run, answer)
                if finding.passed:
                    return finding
                misses.append(finding)
        if not expected.any_of or len(misses) == 1:
            return misses[-1]
        texts = (answer for answer in expected.answers if isinstance(answer, str))
        hint = next(filter(None, (self._look_alike(text, run.text) for text in texts)), "")
        return miss(
            f"expected one of {quote(expected.answers)}, but got {quote(run.text.strip())}{hint}"
        )

    def _grade_text(self, run: Run, text: str) -> Finding:
        wanted, got = (comparable(each, self.case_sensitive).strip() for each in (text, run.text))
        # A CSV cell can only spell a structure as text, and its spacing is not ours.
        structure = _structure(text)
        # Curly quotes in the place of JSON's own are more than typography.
        if wanted == got and (structure is None or text.count('"') == run.text.count('"')):
            return PASSED
        if structure is not None and got.startswith(("{", "[", "```")):
            return _grade_json(run, structure)
        hint = self._look_alike(text, run.text)
        return miss(f"expected {quote(text.strip())}, but got {quote(run.text.strip())}{hint}")

    def _look_alike(self, text: str, output: str) -> str:
        wanted, got = (comparable(each, True).strip() for each in (text, output))
        return look_alike(wanted, got, case_sensitive=self.case_sensitive)


def _structure(text: str) -> Json:
    """Read text that spells a JSON object or list. Any other text gives None."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(NotJson):
            return read_json(text.strip())
    return None


def _grade_json(run: Run, wanted: Json) -> Finding:
    if isinstance(wanted, str) and _plain_values(run.text) == _plain_values(wanted):
        return PASSED
    try:
        got = read_json(run.text)
    except NotJson as error:
        return miss(f"{error}. The expected value is {quote(wanted)}")
    difference = first_difference(_plain_values(wanted), _plain_values(got))
    return miss(difference) if difference else PASSED


def _plain_values(value: Json) -> Json:
    """Copy a value with plain typography in its strings. Keys, which programs read, stay."""
    if isinstance(value, dict):
        return {key: _plain_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain_values(item) for item in value]
    return comparable(value, True) if isinstance(value, str) else value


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
