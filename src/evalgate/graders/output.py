"""Graders of what a run said, and of how it ended."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Annotated

from evalgate.graders import arguments
from evalgate.graders.arguments import Amount, Flag, OptionalCount, Text, Texts
from evalgate.graders.base import PASSED, Finding, Grader, OutputGrader, miss
from evalgate.graders.ecmascript import code_units, translate
from evalgate.graders.patterns import FLAGS, compile_pattern, first_match, is_found
from evalgate.graders.reading import NotJson, comparable, exact_text, read_json, readings, unescaped
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import first_difference
from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import Expected, Run
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, quote, shorten
from evalgate.schema.typography import look_alike, plain


class ExactOption(OutputGrader, abstract=True):
    """Lets a grader take the output character by character, with `exact=True`."""

    def grade(self, run: Run) -> Finding:
        if isinstance(run.output, str):
            return self._grade_output(run)
        if self._is_exact and run.output is not None:
            run = replace(run, text=exact_text(run))
        return super().grade(run)

    @property
    @abstractmethod
    def _is_exact(self) -> bool: ...


class TextSearch(ExactOption, abstract=True):
    """Looks for text in the output and in the strings inside it, whatever its typography."""

    value: Text
    _: KW_ONLY
    case_sensitive: Flag = False
    exact: Flag = False

    @property
    def _is_exact(self) -> bool:
        return self.exact

    @cached_property
    def _is_about_typography(self) -> bool:
        """Whether the value is only marks such as an em dash, which must not find a hyphen."""
        reduced = plain(self.value)
        return reduced != self.value and reduced.isascii() and not any(map(str.isalnum, reduced))

    def _comparable(self, text: str, case_sensitive: bool) -> str:
        if self.exact:
            return text if case_sensitive else text.lower()
        return comparable(text, case_sensitive, keep_typography=self._is_about_typography)

    @cached_property
    def _wanted(self) -> dict[bool, str]:
        """The value as it is compared, by whether letter case counts."""
        return {counts: self._comparable(self.value, counts) for counts in (False, True)}

    def _is_in(self, output: str, case_sensitive: bool) -> bool:
        wanted = self._wanted[case_sensitive]
        if self.exact or "\\" not in output:  # With no escape, it has only the one reading.
            return wanted in self._comparable(output, case_sensitive)
        return any(wanted in self._comparable(text, case_sensitive) for text in readings(output))

    def _near_miss(self, output: str) -> str:
        """Say how the output nearly holds the value, as a clause that ends a message, or ""."""
        if self.case_sensitive and self._is_in(output, False):
            return f"; it has {quote(self.value)} only in another letter case"
        wanted = self._comparable(self.value, True)
        got = self._comparable("\n".join(readings(output)), True)
        return look_alike(wanted, got, case_sensitive=self.case_sensitive, whole=False)


class contains(TextSearch):
    """Passes when the text is in the output."""

    def _grade_output(self, run: Run) -> Finding:
        if self._is_in(run.text, self.case_sensitive):
            return PASSED
        happened = "it does not" if run.text else "it is empty"
        if self.case_sensitive and self._is_in(run.text, False):
            happened = "it does so only in another letter case"
        elif run.text:
            happened += self._near_miss(run.text)
        return miss(f"expected the output to contain {quote(self.value)}, but {happened}")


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


class starts_with(TextSearch):
    """Passes when the output starts with the text, after any blank space."""

    def _grade_output(self, run: Run) -> Finding:
        if self._starts(run.text, self.case_sensitive):
            return PASSED
        start = run.text if self.exact else run.text.lstrip()
        happened = f"it starts with {quote(start, len(self.value) + 30)}"
        if not run.text.strip():
            happened = "it is empty"
        elif self._starts(run.text, False):
            happened = "it does so only in another letter case"
        elif not self._is_in(run.text, self.case_sensitive):
            happened += self._near_miss(run.text)
        return miss(f"expected the output to start with {quote(self.value)}, but {happened}")

    def _starts(self, output: str, case_sensitive: bool) -> bool:
        wanted, got = (self._comparable(each, case_sensitive) for each in (self.value, output))
        return got.startswith(wanted) or (not self.exact and got.lstrip().startswith(wanted))


class TextsSearch(ExactOption, abstract=True):
    """Looks for several texts, each as `contains` does."""

    values: Texts
    _: KW_ONLY
    case_sensitive: Flag = False
    exact: Flag = False

    @property
    def _is_exact(self) -> bool:
        return self.exact

    @cached_property
    def _searches(self) -> list[contains]:
        return [
            contains(value, case_sensitive=self.case_sensitive, exact=self.exact)
            for value in self.values
        ]

    def _absent(self, output: str) -> list[contains]:
        return [each for each in self._searches if not each._is_in(output, self.case_sensitive)]

    def _miss(self, wanted: str, happened: str, output: str) -> Finding:
        hints = (each._near_miss(output) for each in self._absent(output))
        happened = happened + next(filter(None, hints), "") if output else "it is empty"
        return miss(
            f"expected the output to contain {wanted} of {quote(self.values)}, but {happened}"
        )


class contains_any(TextsSearch):
    """Passes when at least one of the texts is in the output."""

    def _grade_output(self, run: Run) -> Finding:
        if len(self._absent(run.text)) < len(self.values):
            return PASSED
        return self._miss("one", "it has none", run.text)


class contains_all(TextsSearch):
    """Passes when each of the texts is in the output, in any order."""

    def _grade_output(self, run: Run) -> Finding:
        if not (absent := self._absent(run.text)):
            return PASSED
        return self._miss("all", f"it lacks {quote([each.value for each in absent])}", run.text)


class Equality(OutputGrader, abstract=True):
    """Compares the whole output with a text or a JSON value."""

    _: KW_ONLY
    case_sensitive: Flag = False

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


class equals(Equality, ExactOption):
    """Passes when the output equals the text or JSON value, as `matches_expected` compares."""

    value: Annotated[Json, arguments.json_value]
    _: KW_ONLY
    exact: Flag = False

    @property
    def _is_exact(self) -> bool:
        return self.exact

    def _validate(self) -> None:
        if self.value is None:
            raise arguments.refusal("value", "text, or another JSON value than null", None)

    def _grade_output(self, run: Run) -> Finding:
        if not isinstance(self.value, str):
            return _grade_json(run, self.value, exact=self.exact)
        if not self.exact:
            return self._grade_text(run, self.value)
        fold = str if self.case_sensitive else str.lower
        if fold(run.text) == fold(self.value):
            return PASSED
        hint = look_alike(self.value, run.text, case_sensitive=self.case_sensitive)
        return miss(f"expected exactly {quote(self.value)}, but got {quote(run.text)}{hint}")


class matches_expected(Equality):
    """Passes when the output equals the case's expected text, JSON value or one of `any_of`."""

    def check_case(self, expected: Expected | None) -> None:
        self._usable(expected)

    def _usable(self, expected: Expected | None) -> Expected:
        if expected is None or (expected.text is None and not expected.answers):
            raise DefinitionError(
                f"{self.label} has nothing to compare with; "
                "give the case an expected text or JSON value. "
                'If a case file has it in another column, pass load_cases(expected="...").',
                path="expected",
            )
        return expected

    def _grade_output(self, run: Run) -> Finding:
        expected = self._usable(run.expectation)
        if expected.text == run.text:
            return PASSED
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


def _structure(text: str) -> Json:
    """Read text that spells a JSON object or list. Any other text gives None."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(NotJson):
            return read_json(text.strip())
    return None


def _grade_json(run: Run, wanted: Json, *, exact: bool = False) -> Finding:
    if isinstance(wanted, str) and _plain_values(run.text) == _plain_values(wanted):
        return PASSED
    try:
        got = read_json(run.text)
    except NotJson as error:
        return miss(f"{error}. The expected value is {quote(wanted)}")
    if not exact:
        wanted, got = _plain_values(wanted), _plain_values(got)
    difference = first_difference(wanted, got)
    return miss(difference) if difference else PASSED


def _plain_values(value: Json) -> Json:
    """Copy a value with plain typography in its strings. Keys, which programs read, stay."""
    if isinstance(value, dict):
        return {key: _plain_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain_values(item) for item in value]
    return comparable(value, True) if isinstance(value, str) else value


class PatternSearch(OutputGrader, abstract=True):
    """Looks for a regular expression. Flags are letters from "imsx"."""

    pattern: Text
    flags: str = ""

    def _validate(self) -> None:
        if not isinstance(self.flags, str) or not set(self.flags) <= set(FLAGS):
            raise arguments.refusal("flags", f'letters from "{FLAGS}", such as "i"', self.flags)
        self._store(flags="".join(sorted(set(self.flags))))
        compile_pattern(self.pattern, self.flags)


class regex(PatternSearch, ExactOption):
    """Passes when the pattern is found in the output. Flags are letters from "imsx".

    With `javascript`, the pattern means what it does in JavaScript, with no flags.
    """

    _: KW_ONLY
    javascript: Flag = False

    @property
    def _is_exact(self) -> bool:
        return self.javascript

    def _validate(self) -> None:
        if not self.javascript:
            super()._validate()
        elif self.flags:
            raise DefinitionError("a JavaScript pattern takes no flags here", path="flags")
        else:
            compile_pattern(translate(self.pattern))

    def _grade_output(self, run: Run) -> Finding:
        pattern, text = self.pattern, run.text
        if self.javascript:
            pattern, text = translate(pattern), code_units(text)
        if is_found(pattern, text, self.flags):
            return PASSED
        return miss(f"expected a match for /{shorten(self.pattern)}/, but the output has none")


class not_regex(PatternSearch):
    """Passes when the pattern is not found in the output, nor in any reply of a conversation."""

    def _grade_output(self, run: Run) -> Finding:
        replies = [(f"the reply of turn {n}", turn.reply) for n, turn in enumerate(run.turns, 1)]
        for where, text in (*replies, ("the output", run.text)):
            # In JSON, the n of an escaped line break would join the word after it.
            for reading in dict.fromkeys((text, unescaped(text))):
                if (found := first_match(self.pattern, reading, self.flags)) is not None:
                    # A match may be a part of a secret, which only the whole would be masked as.
                    shown = quote(found) if found in mask(reading) else "one in a secret"
                    return miss(
                        f"expected no match for /{shorten(self.pattern)}/, but {where} has {shown}"
                    )
        return PASSED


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
