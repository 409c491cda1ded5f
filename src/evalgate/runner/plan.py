"""A suite that is ready to run, and the checks that make it so."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from evalgate.definitions.case import Case
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.checkouts import CheckoutGuard
from evalgate.definitions.filecase import FileCase, refuse_unasked
from evalgate.definitions.filenames import YAML_SUFFIXES
from evalgate.definitions.measures import expected_class, measured_by, ranges_of, thresholds_for
from evalgate.definitions.replay import check_mocks, is_replay
from evalgate.definitions.suite import Suite, SuiteCase, graders_of
from evalgate.llm.gateway import Models
from evalgate.runner.execute import execute
from evalgate.runner.misspellings import ForbiddenTools, names_read, refuse_misspelt_variables
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.run import Run
from evalgate.schema.text import shorten
from evalgate.targets.base import ModelOptions, Otlp, Runtime, Target

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering

_AWAITING_SPANS = 512


@dataclass(frozen=True)
class Plan:
    """A suite, bound and checked, with the cases to run."""

    suite: Suite
    target: Target
    entries: Sequence[SuiteCase]
    runtime: Runtime
    concurrency: int
    repeats: int
    warnings: list[str]
    forbidden: ForbiddenTools
    checkout: CheckoutGuard
    metering: "Metering | None"
    metering_flags: str
    # Whether its runs confirm a miss, after the planned ones.
    is_rerun: bool = False
    receives_spans: bool = False

    @property
    def width(self) -> int:
        """How many cases may have begun. Those beyond `concurrency` only wait for their spans."""
        if not self.receives_spans or self.suite.around_case:
            return self.concurrency
        # Spending is known only from the spans, so running ahead would overshoot a budget.
        if self.metering and self.metering.budget:
            return self.concurrency
        # Where cases take turns, a check may read state that the next case would change.
        if self.concurrency == 1 and any(g.code for entry in self.entries for g in entry.graders):
            return 1
        return self.concurrency + _AWAITING_SPANS

    @property
    def used_model_override(self) -> bool:
        """Whether code read the model that it was given, or else what sets its variant apart."""
        if (variant := self.suite.variant) and (variant.model or variant.twin):
            from evalgate.runner.variants import took_effect

            return took_effect(variant, self.runtime)
        return self.runtime.options.model is not None and self.runtime.override_was_read

    def blank_result(self) -> SuiteResult:
        """The suite's result before any case has run."""
        suite = self.suite
        result = SuiteResult(
            suite.name,
            suite.target.type,
            blank_cases(self.entries),
            min_score=suite.min_score,
            warnings=[*self.warnings],
            variant=suite.variant_name,
            repeats=self.repeats,
            min_passes=min_passes_for(suite.min_passes, suite.repeats, self.repeats),
        )
        note_measures(result, suite, self.entries)
        return result

    def review(self, entry: SuiteCase, run: Run) -> None:
        """Raise Aborted for a fault of the suite that shows only once a case has run."""
        self.checkout.check_new_imports()
        self.forbidden.check_called(entry, run)


def blank_cases(entries: Sequence[SuiteCase]) -> list[CaseResult]:
    return [*map(blank_case, entries)]


def blank_case(entry: SuiteCase, file: str | None = None, line: int | None = None) -> CaseResult:
    case = entry.case
    result = CaseResult(case.name, entry.fingerprint, case.tags, file, line, added=entry.added)
    result.input_fingerprint, result.grader_keys = entry.input_fingerprint, entry.grader_keys
    result.known_failure = case.known_failure
    if names := measured_by(entry.graders).names:
        result.measures, result.expected_label = names, expected_class(entry)
    return result


def note_measures(
    result: SuiteResult,
    suite: Suite,
    entries: Sequence[SuiteCase],
    relative: Callable[[str], str] | None = None,
) -> None:
    """Give a result its thresholds and ranges. Without `relative`, they have no file or line."""
    result.thresholds = [
        dataclasses.replace(spec, file=relative(spec.file))
        if relative and spec.file
        else dataclasses.replace(spec, file=None, line=None)
        for spec in thresholds_for(suite, entries)
    ]
    result.ranges, result.calibration = ranges_of(entries), suite.calibration


def check_inputs(
    suite: Suite, entries: Sequence[SuiteCase], target: Target, runtime: Runtime
) -> list[str]:
    """Check each case's variables and mocks. Return the variables that the target ignores."""
    unused: dict[str, None] = {}
    # The forms of input whose values, by the target's word, could not change what is found.
    settled: set[object] = set()
    for entry in entries:
        case = entry.case
        if form := _input_form(entry):
            if form in settled:
                continue
            if target.takes_any_text(case.variables):
                settled.add(form)
        try:
            check_mocks(suite, case, target, runtime)
            if case.checkpoint is None and not case.is_conversation:
                refuse_misspelt_variables(suite, entry, target)
            refuse_unasked(case, target, stored=entry.added)
            if case.is_conversation:
                meant = names_read(suite, entry)
                ignored = target.check_turns(case.variables, case.messages, meant)
            else:
                ignored = target.check_input(case.variables, case.messages)
            # A captured case holds its input twice: as variables, and as a conversation.
            if ignored and case.checkpoint is None:
                unused.update(dict.fromkeys(ignored))
        except DefinitionError as error:
            raise error.within(f"case {shorten(case.name)!r}{_yaml_line(case)}") from None
    return [*unused]


def _input_form(entry: SuiteCase) -> object:
    """Describe a case whose input is only variables of text, without those texts. Else None."""
    case = entry.case
    if case.messages or case.turns or case.user or is_replay(case) or entry.added:
        return None
    for value in case.variables.values():
        if type(value) is not str:
            return None
    if isinstance(case, FileCase) and case.unasked.names:
        return None
    return entry.graders, *case.variables


def _yaml_line(case: Case) -> str:
    source = case.source
    if source is None or not source.file.endswith(YAML_SUFFIXES):
        return ""
    return f" ({os.path.basename(source.file)}:{source.line})"


def repeats_for(suite: Suite, asked: int | None) -> int:
    if asked and asked < (suite.min_passes or 1):
        raise ConfigError(
            f"with --repeats {asked} no case could reach min_passes={suite.min_passes}. "
            "Raise the one or lower the other."
        )
    return asked or suite.repeats


def min_passes_for(min_passes: int | None, written: int, repeats: int) -> int | None:
    """Scale `min_passes` of `written` repeats up, so that more repeats ask for the same share."""
    return min_passes and max(min_passes, -(-min_passes * repeats // written))


def make_runtime(
    catalog: Catalog,
    models: Models,
    options: ModelOptions,
    timeout: float,
    otlp: Otlp | None = None,
) -> Runtime:
    async def run_apart(target: Target, variables: JsonObject) -> Run:
        run = Run(variables=variables)
        await execute(target, run, apart)
        return run

    plain = dataclasses.replace(options, model=None, variant=None)
    apart = Runtime(models, catalog, run_apart, timeout, plain, otlp=otlp or Otlp())
    return dataclasses.replace(apart, options=options)


def bind_checks(entries: Sequence[SuiteCase], catalog: Catalog) -> Sequence[SuiteCase]:
    """Give the checks and metrics that were saved by name their functions."""
    bound = {
        id(grader): grader.bound(catalog.function_for(code))
        for grader in graders_of(entries)
        if (code := grader.code) and code.fn is None
    }
    if not bound:
        return entries
    return [
        dataclasses.replace(entry, graders=tuple(bound.get(id(g), g) for g in entry.graders))
        for entry in entries
    ]
