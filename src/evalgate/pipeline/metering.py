"""--record, --replay, --max-cost and --prune, for one invocation."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.graders.judging.judge import judge
from evalgate.llm.budget import Budget
from evalgate.llm.metering import Metering
from evalgate.llm.prices import Prices
from evalgate.llm.providers import ADAPTERS
from evalgate.llm.recordings import files
from evalgate.llm.recordings.folder import RecordingFolder
from evalgate.pipeline.job import Job
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Results
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.text import plural, shorten
from evalgate.targets.http.target import HttpTarget

_KEYS = (*(adapter.key_variable for adapter in ADAPTERS.values()), "GOOGLE_API_KEY")


def start_metering(settings: Settings) -> Metering:
    """Call it before suites load: an app may build its client, and need a key, on import."""
    folder = settings.replay or settings.record
    recording_folder = (
        RecordingFolder(Path(folder), offline=bool(settings.replay)) if folder else None
    )
    if settings.replay:
        for name in _KEYS:
            if not os.environ.get(name, "").strip():
                os.environ[name] = f"{name.lower()}-placeholder-for-replay"
        learn_secrets()
    if settings.max_cost is None or settings.replay:
        return Metering(recording_folder, None)
    return Metering(recording_folder, Budget(settings.max_cost, Prices(settings.prices)))


def warn_of_unseen_targets(settings: Settings, jobs: Sequence[Job]) -> None:
    """Raises ConfigError if the flags could do nothing for any suite."""
    unseen = [job for job in jobs if isinstance(job, LocalJob) and _is_unseen(job)]
    notice = (
        f"{settings.metering_flags} cannot take effect on the model calls that an HTTP target's "
        "service makes, which are not seen from here"
    )
    graders = (grader for job in unseen for entry in job.plan.entries for grader in entry.graders)
    is_flagged = settings.flagged & {"record", "replay", "max_cost"}
    if is_flagged and len(unseen) == len(jobs) and not any(isinstance(g, judge) for g in graders):
        raise ConfigError(f"{notice}, and no case has a judge. Run without it.")
    for job in unseen:
        job.result.warnings.append(f"{notice}; only the graders' calls are covered.")


def _is_unseen(job: LocalJob) -> bool:
    return isinstance(job.plan.target, HttpTarget)


def review(
    metering: Metering,
    settings: Settings,
    selection: Selection,
    workspace: Workspace,
    jobs: Mapping[FoundSuite, Job],
    results: Results,
) -> None:
    """After a run that reached its end: says what was not covered or not used, and prunes."""
    recording_folder = metering.recording_folder
    has_every_case = not (selection.keyword or selection.tags or selection.exclude_tags)
    for job in jobs.values():
        assert isinstance(job, LocalJob)
        name, warnings = job.suite.name, job.result.warnings
        if not metering.calls[name] and not _is_unseen(job):
            warnings.append(f"{settings.metering_flags} had no effect: no model call was seen.")
        if count := metering.unreplayable[name]:
            warnings.append(
                f"{plural(count, 'run')} cannot be replayed: a model call failed, was cut short or "
                "had a secret in its reply. Run with --record again, and mend a call that "
                "always fails: failed calls are not recorded."
            )
        if recording_folder:
            # A suite whose calls were not seen at all may still be making them.
            prune = settings.prune and bool(metering.calls[name])
            warnings += _unused_entries(recording_folder, name, prune=prune)
            if has_every_case:
                cases = [entry.case.name for entry in (*job.suite.entries, *job.plan.entries)]
                fixture = [None] if job.suite.around_suite else []
                stale = recording_folder.files_of_other_cases(name, [*cases, *fixture])
                warnings += _unused_files(recording_folder, stale, "case", prune=settings.prune)
    if (
        recording_folder
        and has_every_case
        and not selection.filters
        and _sees_every_suite(settings, recording_folder)
    ):
        stale = recording_folder.files_of_other_suites(
            [found.suite.name for found in workspace.suites]
        )
        results.suites[-1].warnings += _unused_files(
            recording_folder, stale, "suite", prune=settings.prune
        )


def _sees_every_suite(settings: Settings, recording_folder: RecordingFolder) -> bool:
    """Otherwise the folder may hold recordings of suites that were never looked for."""
    is_inside = recording_folder.root.resolve().is_relative_to(settings.folder)
    return is_inside and settings.folder == settings.root and not settings.exclude


def _unused_entries(recording_folder: RecordingFolder, suite: str, *, prune: bool) -> list[str]:
    unused = recording_folder.unused[suite]
    if prune:
        for tape, entries in unused.items():
            tape.prune(entries)
    what = plural(sum(map(len, unused.values())), "unused recorded call")
    return _notice(recording_folder, what, sorted(tape.path for tape in unused), prune)


def _unused_files(
    recording_folder: RecordingFolder, paths: list[Path], owner: str, *, prune: bool
) -> list[str]:
    if prune:
        for path in paths:
            files.remove(path)
    what = f"{plural(len(paths), 'unused recording')} whose {owner} no longer exists"
    return _notice(recording_folder, what, paths, prune)


def _notice(
    recording_folder: RecordingFolder, what: str, paths: list[Path], pruned: bool
) -> list[str]:
    if not paths:
        return []
    names = shorten(
        ", ".join(path.relative_to(recording_folder.root).as_posix() for path in paths), 400
    )
    return [f"pruned {what}: {names}" if pruned else f"{what}, which --prune removes: {names}"]
