"""On GitHub Actions: annotations and a step summary, and no workflow command but ours."""

import os
from pathlib import Path
from typing import Self, TextIO

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, Verdict
from evalgate.reports.failure import (
    describe_in_suite,
    entries_of,
    errors_outside_cases,
    is_unexplained,
    most_urgent,
    title,
)
from evalgate.reports.findings import blocks, findings_in
from evalgate.reports.terminal import Screen, safe
from evalgate.reports.thresholds import SuiteCheck, describe_check, unmet_checks
from evalgate.schema.descriptors import drain
from evalgate.schema.text import one_line, plural, shorten, shorten_middle

# GitHub shows 10 annotations of a level for a step, and drops a summary of more than 1 MiB.
_MAX_ANNOTATIONS = 10
_MAX_MESSAGE = 4096
_MAX_TITLE = 200
_MAX_SUMMARY_BYTES = 1024 * 1024 - 1
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


class GitHubActions:
    """Publishes a verdict, only on GitHub Actions. The files of cases are relative to `folder`."""

    def __init__(self, stream: TextIO, folder: Path) -> None:
        # Settled now, because a suite may change the environment or the working folder.
        self._active = os.environ.get("GITHUB_ACTIONS") == "true"
        self._screen = Screen(stream)
        self._folder = folder.absolute()
        self._workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or folder)
        summary = os.environ.get("GITHUB_STEP_SUMMARY")
        self._summary = Path(summary).absolute() if summary else None
        self._token: str | None = None

    def __enter__(self) -> Self:
        """Switches commands off, since a subprocess writes to the log without passing us."""
        if self._active:
            self._token = os.urandom(16).hex()
            self._screen.write(f"::stop-commands::{self._token}")
        return self

    def __exit__(self, *_: object) -> None:
        self._resume()

    def publish(self, verdict: Verdict, command: str) -> None:
        """Writes annotations and the summary. Call it last: it switches commands back on."""
        if not self._active:
            return
        self._resume()
        self._annotate_run(verdict, command)
        if self._summary is not None:
            self._append_summary(self._summary, verdict, command)

    def _resume(self) -> None:
        if self._token is not None:
            # A subprocess may have left its last line unfinished.
            drain(whole=True)
            self._screen.write(f"\n::{self._token}::")
            self._token = None

    def _annotate_run(self, verdict: Verdict, command: str) -> None:
        # A case's finding is in that case's annotation.
        found = [(s, f) for s in verdict.suites for f in findings_in(s) if f.kind != "case"]
        outside = errors_outside_cases(verdict)
        outside += [
            (suite.result.file, each.status, each.sentence)
            for suite, each in found
            if blocks(each) and not is_unexplained(suite)
        ]
        for file, _, message in outside[:_MAX_ANNOTATIONS]:
            self._annotate("error", "evalgate", message, file)
        unmet = unmet_checks(verdict)
        gating = [check for check in unmet if check.blocking]
        for check in gating[: max(_MAX_ANNOTATIONS - len(outside), 0)]:
            self._annotate_check("error", check, command)
        errors = len(outside) + len(gating)
        entries = entries_of(verdict)
        blocking = [entry for entry in entries if entry[1].blocking]
        for suite, case in most_urgent(blocking, max(_MAX_ANNOTATIONS - errors, 0)):
            self._annotate_case("error", suite, case, command)
        warned = [
            (suite, case)
            for suite, case in entries
            if not case.blocking and (case.status != "passed" or case.warnings or case.flaky)
        ]
        notes = [(suite, each.sentence) for suite, each in found if not blocks(each)]
        notes += [
            (suite, comparison_sentence(suite.comparison, verdict.policy))
            for suite in verdict.suites
            if suite.comparison and suite.comparison.repeats_needed
        ]
        for suite, message in notes[:_MAX_ANNOTATIONS]:
            self._annotate("warning", suite.result.title, message, suite.result.file)
        room = max(_MAX_ANNOTATIONS - len(notes), 0)
        soft = [check for check in unmet if not check.blocking][:room]
        for check in soft:
            self._annotate_check("warning", check, command)
        for suite, case in most_urgent(warned, room - len(soft)):
            self._annotate_case("warning", suite, case, command)
        if (rest := errors + len(blocking) - _MAX_ANNOTATIONS) > 0:
            message = f"{plural(rest, 'more error')} without an annotation; see the step summary."
            self._annotate("notice", "evalgate", message)

    def _annotate_check(self, level: str, check: SuiteCheck, command: str) -> None:
        self._annotate(level, check.title, describe_check(check, command), check.file, check.line)

    def _annotate_case(
        self, level: str, suite: SuiteVerdict, case: CaseVerdict, command: str
    ) -> None:
        file, line = case.result.file or suite.result.file, case.result.line
        message = describe_in_suite(suite, case, command)
        self._annotate(level, title(suite.result, case), message, file, line)

    def _annotate(
        self, level: str, name: str, message: str, file: str | None = None, line: int | None = None
    ) -> None:
        path = file and self._in_workspace(file)
        properties = {"file": path, "line": path and line, "title": shorten(name, _MAX_TITLE)}
        listed = ",".join(
            f"{key}={safe(one_line(str(value))).translate(_PROPERTY_ESCAPES)}"
            for key, value in properties.items()
            if value
        )
        self._screen.write(f"::{level} {listed}::{self._fitted(message)}")

    def _fitted(self, message: str) -> str:
        """Shortens text to the limit however it is counted: escaped or not, bytes or characters."""
        message = self._screen.encodable(safe(message))
        room = _MAX_MESSAGE
        while True:
            escaped = shorten_middle(message, room).translate(_MESSAGE_ESCAPES)
            if len(escaped.encode()) <= _MAX_MESSAGE:
                return escaped
            room = room * 3 // 4

    def _in_workspace(self, file: str) -> str | None:
        path = Path(os.path.realpath(self._folder / file))
        if not path.is_relative_to(self._workspace):
            return None
        return path.relative_to(self._workspace).as_posix()

    def _append_summary(self, path: Path, verdict: Verdict, command: str) -> None:
        from evalgate.reports.markdown import render_markdown

        data = render_markdown(verdict, command)
        try:
            with path.open("ab") as file:
                used = os.fstat(file.fileno()).st_size
                # A blank line ends whatever an earlier command of this step wrote.
                data = b"\n\n" + data if used else data
                if used + len(data) <= _MAX_SUMMARY_BYTES:
                    file.write(data)
                    return
            cause = "it would pass GitHub's limit of 1 MiB a step"
        except OSError as error:
            cause = error.strerror or str(error)
        self._screen.say(f"warning: cannot add to the step summary {path}: {cause}.", "yellow")
