"""Reads a JSON report back into results, so that they can be judged again."""

import json
from collections import Counter
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from typing_extensions import TypedDict

from evalgate.gate.verdict import Policy, decide_case, policy_for
from evalgate.reports.json_report import FORMAT
from evalgate.schema.codec import decode
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.fields import LOCAL, Amount, Count, Key, Limits, ReadAs
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import (
    CaseResult,
    Problem,
    Results,
    RunResult,
    Shard,
    Status,
    SuiteResult,
)
from evalgate.schema.shards import Split
from evalgate.schema.text import quote
from evalgate.schema.thresholds import ThresholdSpec, ThresholdStatus

_REMEDY = "Use a file written by a finished `evalgate run --json FILE`."


@dataclass(slots=True, kw_only=True)
class _Case(CaseResult):
    """A case's record, with the verdict that the report gives it."""

    # The attempt that explains the case.
    INLINE: ClassVar[type] = RunResult

    status: Status
    passed: bool
    passes: Count

    @classmethod
    def from_fields(cls, **values: Any) -> Self:
        case = cls(**{name: values.pop(name) for name in values.keys() & cls.__dataclass_fields__})
        # Only an undecided, a repeated or a rerun case lists its attempts.
        if not case.attempts and case.status != "undecided":
            error = values.pop("error", None)
            cause = {"error": error or ""} if case.status == "errored" else {"undecided": error}
            case.attempts = [RunResult.from_fields(**values | cause)]
        return case


class _Drift(TypedDict):
    name: str
    change: str


@dataclass(slots=True)
class _Change:
    undecided: bool


@dataclass(slots=True)
class _Comparison:
    removed: list[str]
    metrics: dict[str, _Change] = field(default_factory=dict)


@dataclass(slots=True)
class _Threshold:
    status: ThresholdStatus


@dataclass(slots=True, kw_only=True)
class _Suite(SuiteResult):
    cases: Annotated[list[_Case], Limits(max_length=MAX_CASES)]  # type: ignore[assignment]
    drift: Annotated[list[JsonObject], ReadAs(list[_Drift])]
    total_cases: Count
    comparison: _Comparison | None = None
    thresholds: Annotated[list[ThresholdSpec], Key("thresholdDetails")] = field(
        default_factory=list
    )
    stated: Annotated[list[_Threshold], Key("thresholds")] = field(default_factory=list)

    @property
    def lacked_values(self) -> bool:
        """Whether a threshold or a metric's change was undecided, as it can be with no case."""
        changes = self.comparison.metrics.values() if self.comparison else ()
        return any(each.status == "undecided" for each in self.stated) or any(
            change.undecided for change in changes
        )


@dataclass(slots=True)
class _Error:
    message: str
    file: str | None
    removal: bool = False


@dataclass(slots=True)
class Report:
    """The parts of a JSON report that are read back."""

    exit_code: Literal[0, 1, 2, 3, 130, 143]
    suites: list[_Suite]
    errors: list[_Error]
    strict: bool
    require_verdicts: bool
    narrowed: bool
    duration_ms: Amount
    shard: Shard | None = None
    split: Split | None = None
    results: Annotated[Results, LOCAL] = field(default_factory=Results)


class _Unusable(Exception):
    """Why a report cannot be used. The message continues a sentence about the file."""


def read_report(path: str, role: str, *, shard: bool = False) -> Report:
    """Reads a report, or raises `ConfigError`. `role`, such as "baseline", names it there.

    A shard's report is refused, except with `shard`.
    """
    try:
        report = _parse(Path(path))
        if report.shard and not shard:
            raise _Unusable(
                f"is only shard {report.shard.index}/{report.shard.count} of a run. "
                "Use the report that `evalgate merge --json FILE` writes."
            )
        _check(report)
    except _Unusable as cause:
        raise ConfigError(f"The {role} {path} {cause}") from None
    report.results = _results(report)
    return report


def _parse(path: Path) -> Report:
    try:
        content = path.read_bytes()
        if content.startswith(b"version https://git-lfs."):
            raise _Unusable("is a Git LFS pointer, not the report. Run `git lfs pull`.")
        data = json.loads(content)
    except FileNotFoundError:
        raise _Unusable(f"does not exist. {_REMEDY}") from None
    except OSError as error:
        raise _Unusable(f"cannot be read: {error.strerror}. {_REMEDY}") from None
    except (ValueError, RecursionError) as error:
        raise _Unusable(f"is truncated, or is not valid JSON: {error}. {_REMEDY}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise _Unusable(f'is not an evalgate report: it has no "format" number. {_REMEDY}')
    if version > FORMAT:
        raise _Unusable(
            f"has the newer format {version}, and this evalgate reads format {FORMAT}. "
            "Upgrade evalgate, or write the report again with this version."
        )
    if data.get("incomplete"):
        raise _Unusable(f"is incomplete: its run is still going, or was killed. {_REMEDY}")
    try:
        return decode(Report, data, request=False)
    except Invalid as error:
        raise _Unusable(f"is not a valid evalgate report: {error}. {_REMEDY}") from None


def _check(report: Report) -> None:
    if report.exit_code in (ExitCode.INTERRUPTED, ExitCode.TERMINATED):
        raise _Unusable(f"is incomplete: its run was interrupted. {_REMEDY}")
    _refuse_duplicates([suite.title for suite in report.suites], "suites")
    for suite in report.suites:
        _check_suite(suite, Policy(report.strict, report.require_verdicts))


def _check_suite(suite: _Suite, policy: Policy) -> None:
    if suite.total_cases != len(suite.cases):
        raise _Unusable(
            f"is truncated or edited: the suite {quote(suite.title)} counts "
            f"{suite.total_cases:,} cases and lists {len(suite.cases):,}. {_REMEDY}"
        )
    if len(suite.stated) != len(suite.thresholds):
        raise _Unusable(
            f"is truncated or edited: the suite {quote(suite.title)} has "
            f'{len(suite.stated):,} "thresholds" and {len(suite.thresholds):,} '
            f'"thresholdDetails". {_REMEDY}'
        )
    for spec in (spec for spec in suite.thresholds if not spec.is_whole):
        raise _Unusable(
            f"is truncated or edited: the threshold {spec.text} of {quote(suite.title)} lacks its "
            f"bound or an argument. {_REMEDY}"
        )
    _refuse_duplicates([case.name for case in suite.cases], f"cases of {quote(suite.title)}")
    # Released reports let every abstention pass.
    readings = (policy_for(suite.cases, policy), policy)
    for case in suite.cases:
        stated = (case.status, case.passed, case.passes)
        found = (decide_case(case, each, suite.repeats, suite.min_passes) for each in readings)
        if all(stated != (each.status, each.status == "passed", each.passes) for each in found):
            raise _Unusable(
                f"contradicts itself: the status, passes and outcomes of {quote(case.name)} in "
                f"{quote(suite.title)} disagree. {_REMEDY}"
            )


def _refuse_duplicates(names: list[str], things: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise _Unusable(f"has {count} {things} named {quote(name)}. {_REMEDY}")


def _results(report: Report) -> Results:
    results = Results([*report.suites], _problems(report), duration_ms=report.duration_ms)
    results.shard = report.shard
    if report.narrowed:
        # The filters are not known here, so only what that run found missing counts as removed.
        gone = {(s.title, n) for s in report.suites if s.comparison for n in s.comparison.removed}
        results.selected = lambda suite, case, _: (suite.title, case) in gone
    return results


def _problems(report: Report) -> list[Problem]:
    """What went wrong outside the cases. An exit code that nothing explains is one such thing."""
    code = ExitCode(report.exit_code)
    kind = code if code == ExitCode.MISCONFIGURED else ExitCode.UNDECIDED
    # What is gone depends on the baseline, so it is found afresh.
    if errors := [error for error in report.errors if not error.removal]:
        return [Problem(error.message, error.file, kind) for error in errors]
    all_passed = all(c.passed and c.passes >= s.repeats for s in report.suites for c in s.cases)
    is_explained = not all_passed or any(suite.lacked_values for suite in report.suites)
    if code == ExitCode.MISCONFIGURED or (code == kind and not is_explained):
        return [Problem(f"The run ended with exit code {code.value}.", None, kind)]
    return []
