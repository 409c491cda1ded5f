"""Narrows an invocation to one shard. The whole selection is planned first, and so checked."""

import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from evalgate.definitions.discovery import FoundSuite
from evalgate.gate.policy import Policy, as_reported
from evalgate.pipeline.job import Job, RemoteJob
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.resuming.terms import fixed_settings, suite_terms
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.schema.codec import encode
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, content_hash
from evalgate.schema.results import Results, Shard, SuiteResult
from evalgate.schema.secrets import mask
from evalgate.schema.shards import Filters, Split, SplitSuite, parse_shard, shard_of

_HASH_CHARACTERS = 16
# Where a shard keeps its results and recordings may differ from machine to machine.
_OWN_SETTINGS = ("--db", "--url", "--record")
_OURS = ("evalgate", "__main__", "__mp_main__")
_INSTALLED = {"site-packages", "dist-packages"}


def check_shard(selection: Selection, settings: Settings) -> None:
    """Refuse a --shard that could never be merged, before anything is loaded."""
    parse_shard(selection.shard or "")
    if settings.json is None:
        raise ConfigError(
            "--shard needs --json FILE, since `evalgate merge` gives the verdict from the "
            "shards' reports."
        )
    if selection.failed:
        raise ConfigError(
            "--failed cannot be used with --shard: every shard must select the same cases, and "
            "each run changes the list of those that failed."
        )


def take_shard(
    results: Results,
    jobs: Mapping[FoundSuite, Job],
    selection: Selection,
    settings: Settings,
    policy: Policy,
) -> dict[FoundSuite, Job]:
    """Keep the shard's cases in each job, and the jobs that have any."""
    index, count = parse_shard(selection.shard or "")
    filters = _filters(selection, jobs) if results.selected else None
    setup = _setup(jobs, filters, settings)
    suites = [job.result for job in jobs.values()]
    results.split = split_suites(suites, index, count, setup)
    results.split.filters = filters
    results.split.compared, results.split.confirm = bool(policy.baseline), settings.confirm
    results.shard = Shard(index, count, content_hash(setup))
    for job, part in zip(jobs.values(), results.split.suites, strict=True):
        job.shard = results.shard
        part.model, part.without_effect = job.result.model, job.without_effect
        if isinstance(job, LocalJob):
            job.plan = replace(job.plan, entries=[job.plan.entries[at] for at in part.positions])
        elif isinstance(job, RemoteJob):
            job.request["selection"] = {"names": [mask(case.name) for case in job.result.cases]}
    return {found: job for found, job in jobs.items() if job.result.cases}


def split_suites(
    suites: Sequence[SuiteResult], index: int, count: int, setup: dict[str, str]
) -> Split:
    """Leave each suite only the cases of one shard, and describe the whole."""
    split = Split(setup, [], whole=[replace(suite) for suite in suites])
    for suite in suites:
        cases = suite.cases
        positions = [at for at, case in enumerate(cases) if shard_of(case.name, count) == index]
        split.suites.append(SplitSuite(as_reported(suite.title), len(cases), positions))
        suite.cases = [cases[at] for at in positions]
    return split


def note_model_use(split: Split, jobs: Mapping[FoundSuite, Job]) -> None:
    """Record which targets read --model. Only the merge can tell that none of the cases did."""
    read = {as_reported(job.result.title) for job in jobs.values() if job.read_model_override}
    for suite in split.suites:
        suite.read_model = suite.name in read


def _filters(selection: Selection, jobs: Mapping[FoundSuite, Job]) -> Filters:
    suites = [found.suite.name for found in jobs] if selection.filters else None
    of_cases = (selection.keyword, selection.tags, selection.exclude_tags, selection.names)
    given = (suites, *of_cases, selection.variants)
    return Filters(*(sorted({*map(as_reported, each)}) if each else None for each in given))


def _setup(
    jobs: Mapping[FoundSuite, Job], filters: Filters | None, settings: Settings
) -> dict[str, str]:
    """List all that makes a run the run it is, with the plainer causes of a difference first."""
    suites = [job.result for job in jobs.values()]
    setup = {
        "the commit": next((suite.commit for suite in suites if suite.commit), None),
        **{k: v for k, v in fixed_settings(settings).items() if k not in _OWN_SETTINGS},
        "--replay": settings.replay and "on",
        "filters": filters and _digest(encode(filters)),
        "cases": _digest({suite.title: _cases(suite) for suite in suites}),
        "suites": _digest({job.result.title: _suite(job) for job in jobs.values()}),
        "code": _digest(_code(settings.root, [found.path for found in jobs])),
    }
    return {key: as_reported(value) for key, value in setup.items() if value}


def _cases(suite: SuiteResult) -> Json:
    """The cases by name, since a suite that builds them from a set has no fixed order."""
    return {
        case.name: [case.fingerprint, sorted(case.tags), case.known_failure, case.added]
        for case in suite.cases
    }


def _suite(job: Job) -> Json:
    result, terms = job.result, suite_terms(job) if isinstance(job, LocalJob) else {}
    return [
        [job.suite.target.name, *map(terms.get, ("target", "timeout", "judges"))],
        job.suite.variant and job.suite.variant.wire,
        [result.min_score, result.repeats, result.min_passes],
        [[spec.text, spec.severity] for spec in result.thresholds],
    ]


def _code(root: Path, suite_files: list[Path]) -> Json:
    """The project's code that is loaded before any case runs, which every shard has."""
    loaded = (
        # Any other way of asking would load a lazy module.
        object.__getattribute__(module, "__dict__").get("__file__")
        for name, module in [*sys.modules.items()]
        if issubclass(type(module), ModuleType) and name.partition(".")[0] not in _OURS
    )
    texts, library = set(), sysconfig.get_path("stdlib")
    for path in {*suite_files, *(Path(file) for file in loaded if isinstance(file, str))}:
        is_own = path.is_relative_to(root) and not path.is_relative_to(library)
        is_code = path.suffix == ".py" or path in suite_files
        if is_own and is_code and _INSTALLED.isdisjoint(path.parts):
            with suppress(OSError):
                texts.add(_digest(path.read_text("utf-8-sig", "replace")))
    return sorted(texts)


def _digest(value: Json) -> str:
    return content_hash(value)[-_HASH_CHARACTERS:]
