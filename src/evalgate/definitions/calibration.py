"""Defines a calibration: a suite that tests a grader against people's labels."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalgate.definitions.case import Case, caller_source, case_from_wire
from evalgate.definitions.fields import inside, is_text
from evalgate.definitions.filecase import FileCase
from evalgate.definitions.suite import DEFAULT_TIMEOUT, Suite, define_eval
from evalgate.definitions.thresholds import ThresholdList, as_thresholds
from evalgate.graders.base import Grader
from evalgate.graders.calibration import calibration, human_label
from evalgate.graders.judging.judge import judge
from evalgate.graders.parse import as_graders
from evalgate.graders.recorded_run import read_recorded_run
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.run import Expected
from evalgate.schema.text import quote, shorten
from evalgate.schema.thresholds import OF_LABELS
from evalgate.targets.labelled import LABELLED_OUTPUT

_ARGUMENTS = (
    "name",
    "grader",
    "cases",
    "thresholds",
    "virtual",
    "repeats",
    "timeout",
    "concurrency",
)
_LABEL_COLUMN = re.compile(
    r"label|verdict|human|annotat|review|rater|judge|gold|truth|correct|(^|[\W_])pass(ed|es)?$",
    re.IGNORECASE,
)


def define_calibration(
    *,
    name: str,
    grader: Grader | Mapping[str, Any],
    cases: Iterable[Case | Mapping[str, Any]],
    thresholds: ThresholdList,
    virtual: bool = False,
    repeats: int = 1,
    timeout: float = DEFAULT_TIMEOUT,
    concurrency: int | None = None,
    **unknown: object,
) -> Suite:
    """Validate a suite that tests `grader` against people's labels, and return it.

    Each case has the variable `output`, and "pass" or "fail" as its expected value.
    """
    refuse_unknown_keys(unknown, _ARGUMENTS)
    if not is_text(name):
        raise DefinitionError(f"a suite's name must be text; got {name!r}", path="name")
    with inside("", f"suite {shorten(name)!r}"):
        if len(given := as_graders(grader, "grader")) != 1:
            raise DefinitionError("grader must be one grader; define a calibration for each")
        tester = calibration(grader=given[0])
        specs = as_thresholds(thresholds)
        if not any(spec.measure in OF_LABELS for spec in specs):
            raise DefinitionError(
                "no threshold reads the labels, so no disagreement could fail it. Add one, as in "
                'thresholds=[kappa().at_least(0.6), recall("fail").at_least(0.9)].',
                path="thresholds",
            )
    is_listed = isinstance(cases, Iterable) and not isinstance(cases, str | bytes | Mapping)
    suite = define_eval(
        name=name,
        target=LABELLED_OUTPUT,
        graders=[tester],
        cases=_labelled_cases(cases, tester.grader) if is_listed else cases,
        thresholds=specs,
        virtual=virtual,
        repeats=repeats,
        timeout=timeout,
        concurrency=concurrency,
    )
    return dataclasses.replace(suite, source=caller_source())


def _labelled_cases(cases: Iterable[Any], tested: Grader) -> Iterator[Any]:
    """Check each case, and spell its label in one way. `define_eval` refuses what is no case."""
    for index, given in enumerate(cases):
        source = given.source if isinstance(given, Case) else None
        with inside(
            f"cases[{index}]", f"{source.file}:{source.line}" if source else f"cases[{index}]"
        ):
            case = case_from_wire(given) if isinstance(given, Mapping) else given
            if isinstance(case, Case):
                with inside("", f"case {shorten(case.name)!r}"):
                    case = _labelled(case, tested)
        yield case


def _labelled(case: Case, tested: Grader) -> Case:
    LABELLED_OUTPUT.check_input(case.variables, case.messages)
    if (label := human_label(case.expected)) is None:
        answers = case.expected.answers if case.expected else []
        raise DefinitionError(
            "expected must be a person's label: pass or fail (or true, false, yes, no, 1 or 0); "
            + (
                f"got {quote(answers[0] if len(answers) == 1 else answers, 80)}"
                if answers
                else 'it has none. If that is in another column, pass load_cases(expected="...").'
            ),
            path="expected",
        )
    if case.expect or case.tool_mocks or case.checkpoint:
        raise DefinitionError(
            "a calibration's case takes no graders, mocks or checkpoint: nothing is run but the "
            "grader under test"
        )
    wanted = read_recorded_run(case.variables).expected
    try:
        tested.check_case(None if wanted is None else Expected.from_wire(wanted))
    except DefinitionError as error:
        raise DefinitionError(
            f"{str(error).rstrip('.')}. In a calibration, that value is the variable 'reference'."
        ) from None
    if isinstance(tested, judge) and isinstance(case, FileCase) and case.unasked.are_columns:
        _refuse_other_labels(case)
    labelled = copy.copy(case)
    labelled.expected = Expected(text=label)
    return labelled


def _refuse_other_labels(case: FileCase) -> None:
    """Refuse a leftover column such as a second person's label, which the judge would read."""
    for name in filter(_LABEL_COLUMN.search, case.unasked.names):
        if human_label(Expected(json=case.variables[name])):
            raise DefinitionError(
                f"the column {shorten(name)!r} looks like a label, and the judge would see it. "
                'List the columns that it should see, as in load_cases(variables={"output": '
                '"output", "question": "question"}).',
                path=f"input.variables.{name}",
            )
