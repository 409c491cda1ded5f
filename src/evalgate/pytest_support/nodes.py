"""The collection tree: file::suite::case, and file::suite::threshold."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from evalgate.definitions.discovery import FoundSuite
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.known import has_stale_mark, stale_mark
from evalgate.pipeline.job import idle_variant, ignoring_model_override, usual_model
from evalgate.pipeline.planner import blank_results
from evalgate.pytest_support.engine import Engine, SuiteRun
from evalgate.reports.failure import describe, reason
from evalgate.reports.thresholds import checks_of, describe_check
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import CaseResult
from evalgate.schema.text import one_line, printable, shorten
from evalgate.schema.thresholds import ThresholdSpec

_MODEL_UNUSED = (
    "The `model` setting had no effect: the target never read it. Code calls current_model()."
)
# In a node id, a bracket starts the last part's parameters.
_NO_BRACKETS = str.maketrans("[]", "()")


class SuiteFile(pytest.File):
    def __init__(self, *, engine: Engine, suites: list[FoundSuite], **node: Any) -> None:
        super().__init__(**node)
        names = _node_names(found.suite.title.translate(_NO_BRACKETS) for found in suites)
        # Made once: pytest may collect a file again for each node id that names it.
        self._suites = [
            SuiteNode.from_parent(self, name=name, engine=engine, found=found)
            for name, found in zip(names, suites, strict=True)
        ]

    def collect(self) -> list["SuiteNode"]:
        return list(self._suites)


class SuiteNode(pytest.Collector):
    run: SuiteRun

    def __init__(self, *, engine: Engine, found: FoundSuite, **node: Any) -> None:
        super().__init__(**node)
        self.engine = engine
        self.found = found
        self._imports = ExitStack()
        self.add_marker("evalgate")

    @functools.cached_property
    def cases(self) -> list["CaseItem"]:
        entries = self.found.suite.entries
        names = _node_names(entry.case.name for entry in entries)
        places = blank_results(self.engine.workspace, self.found, entries)
        return [
            CaseItem.from_parent(self, name=name, entry=entry, place=place)
            for name, entry, place in zip(names, entries, places, strict=True)
        ]

    @functools.cached_property
    def thresholds(self) -> list["ThresholdItem"]:
        specs = self.found.suite.thresholds
        if not specs:
            return []
        taken = [item.name for item in self.cases]
        texts = [spec.text.translate(_NO_BRACKETS) for spec in specs]
        names = list(_node_names([*taken, *texts]))[len(taken) :]
        return [
            ThresholdItem.from_parent(self, name=name, spec=spec, index=index)
            for index, (name, spec) in enumerate(zip(names, specs, strict=True))
        ]

    def collect(self) -> list["SuiteItem"]:
        return [*self.cases, *self.thresholds]

    def plan(self, selected: list["CaseItem"]) -> None:
        job = self._job = self.engine.plan(self.found, [item.entry for item in selected])
        for index, item in enumerate(selected):
            item.index = index
        self.run = SuiteRun(
            self.engine,
            job,
            skippable={item.index for item in selected if item.may_be_skipped},
            stops_early=bool(self.config.getoption("maxfail")),
        )
        self._warn()

    def _warn(self) -> None:
        for note in self.run.result.warnings:
            warn(self.config, note, self.path)
        self.run.result.warnings.clear()

    def setup(self) -> None:
        self._imports.enter_context(self.engine.imports_of(self.found))

    def teardown(self) -> None:
        with self._imports:
            try:
                complaint = self.run.leave()
            except EvalgateError as error:
                complaint = str(error)
        self._warn()
        if complaint:
            heading = one_line(f"UNDECIDED {self.found.file}  {self.name}")
            pytest.fail(f"{heading}\n  {printable(complaint)}", pytrace=False)
        if fault := self.run.idle or idle_variant(self._job):
            pytest.fail(printable(fault), pytrace=False)
        if model := self.engine.settings.model:
            self._require_model_used(model)

    def _require_model_used(self, model: str) -> None:
        unmoved = ignoring_model_override(self.engine.jobs)
        if len(unmoved) == len(self.engine.jobs):
            pytest.fail(_MODEL_UNUSED, pytrace=False)
        for job in (job for job in unmoved if job.result is self.run.result):
            if usual_model(job, model):
                pytest.fail(_MODEL_UNUSED, pytrace=False)
            warn(self.config, _MODEL_UNUSED, self.path)


class SuiteItem(pytest.Item):
    """A test that is written at a line of a suite or a case file."""

    parent: SuiteNode

    def __init__(self, *, file: str | None, line: int | None, **node: Any) -> None:
        super().__init__(**node)
        self._file = self.parent.engine.workspace.folder / (file or self.path)
        self._line = line or 1

    def reportinfo(self) -> tuple[Path, int, str]:
        return self._file, self._line - 1, f"{self.parent.name} › {self.name}"

    @contextmanager
    def _running_cases(self) -> Iterator[SuiteRun]:
        try:
            yield self.parent.run
        except EvalgateError as error:
            self.session.shouldstop = "no other case can run after that error"
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None

    def _warn(self, text: str) -> None:
        warn(self.config, text, self._file, self._line, self.nodeid)


class CaseItem(SuiteItem):
    # Among the suite's selected cases.
    index: int

    def __init__(self, *, entry: SuiteCase, place: CaseResult, **node: Any) -> None:
        super().__init__(file=place.file, line=place.line, **node)
        self.entry = entry
        self.extra_keyword_matches.update(entry.case.tags)

    @property
    def may_be_skipped(self) -> bool:
        return any(mark.name in ("skip", "skipif") for mark in self.iter_markers())

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # pytest would spend a tenth of a second on a traceback that is never shown.
        if isinstance(excinfo.value, pytest.xfail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def runtest(self) -> None:
        with self._running_cases() as run:
            case = run.verdict(self.index)
        if has_stale_mark(case):
            self._warn(stale_mark(case))
        if case.status == "passed" and not case.warnings:
            return
        text = describe(run.result, case, self.parent.engine.command)
        if case.status == "passed":
            self._warn(text)
        elif case.blocking:
            pytest.fail(text, pytrace=False)
        else:
            pytest.xfail(one_line(shorten(f"{case.status}, {case.excuse}: {reason(case)}", 1000)))


class ThresholdItem(SuiteItem):
    def __init__(self, *, spec: ThresholdSpec, index: int, **node: Any) -> None:
        super().__init__(file=spec.file, line=spec.line, **node)
        self._index = index

    def runtest(self) -> None:
        with self._running_cases() as run:
            suite = run.whole_verdict()
        if not suite.cases:
            pytest.skip("every case of its suite was skipped")
        check = checks_of(suite)[self._index]
        if check.status == "skipped":
            pytest.skip(printable(check.reason))
        if check.status == "passed":
            return
        text = describe_check(check, self.parent.engine.command)
        if check.blocking:
            pytest.fail(text, pytrace=False)
        self._warn(text)


def warn(config: pytest.Config, text: str, file: Path, line: int = 1, nodeid: str = "") -> None:
    """Add a warning straight to pytest's summary, so that `-W error` cannot change a verdict."""
    message = warnings.WarningMessage(UserWarning(printable(text)), UserWarning, str(file), line)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
    )


def _node_names(names: Iterable[str]) -> Iterator[str]:
    """Make names masked, fit for a node id, and still distinct."""
    uses: dict[str, int] = {}
    for name in names:
        unique = cleaned = ":".join(filter(None, one_line(shorten(name, 500)).split(":"))) or "_"
        while unique in uses:
            uses[cleaned] += 1
            unique = f"{cleaned} ({uses[cleaned]})"
        uses[unique] = 1
        yield unique
