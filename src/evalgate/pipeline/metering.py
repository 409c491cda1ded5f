"""--record, --replay, --max-cost and --prune, for one invocation."""

from collections.abc import Sequence
from pathlib import Path

from evalgate.definitions.discovery import Workspace
from evalgate.definitions.suite import Suite
from evalgate.llm.budget import Budget
from evalgate.llm.metering import Metering
from evalgate.llm.names import parse_model
from evalgate.llm.network.guard import Guard
from evalgate.llm.prices import Prices
from evalgate.llm.recordings import files
from evalgate.llm.recordings.folder import RecordingFolder
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.placeholders import supply_placeholder_keys
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.runner.plan import Plan
from evalgate.runner.warnings import UNMETERED, unmetered_flags
from evalgate.schema.errors import ConfigError
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, shorten
from evalgate.schema.variants import names_of, on_model, variant_in


def start_metering(settings: Settings) -> Metering:
    path = settings.replay or settings.record
    folder = RecordingFolder(Path(path), offline=bool(settings.replay)) if path else None
    if settings.replay:
        supply_placeholder_keys(settings)
    guard = make_guard(settings)
    if settings.max_cost is None or settings.replay:
        return Metering(folder, None, guard)
    return Metering(
        folder, Budget(settings.max_cost, Prices(settings.prices, settings.providers)), guard
    )


def make_guard(settings: Settings) -> Guard:
    allowed = filter(None, (*settings.allow_hosts, settings.url, settings.db))
    return Guard(settings.metering_flags, offline=bool(settings.replay), allowed=allowed)


def require_effect(settings: Settings, plans: Sequence[Plan]) -> None:
    """Raise ConfigError if the flags that were typed could do nothing for any suite."""
    entries = [entry for plan in plans for entry in plan.entries]
    flags = settings.metering_flags
    if (
        settings.flagged & {"record", "replay", "max_cost"}
        and all(unmetered_flags(plan.target, flags) == flags for plan in plans)
        and not any(grader.calls_model for entry in entries for grader in entry.graders)
        and not any(entry.case.user for entry in entries)
    ):
        raise ConfigError(f"{flags} {UNMETERED}, and no case has a judge. Run without it.")


def review_recordings(
    metering: Metering,
    settings: Settings,
    selection: Selection,
    workspace: Workspace,
    jobs: Sequence[LocalJob],
) -> None:
    """Warn of the recordings that no suite used, or prune them, once every suite has run."""
    metering.guard.raise_if_refused()
    if not (folder := metering.recording_folder):
        return
    has_every_case = selection.has_every_case and selection.shard is None
    for job in jobs:
        name, warnings = job.suite.title, job.result.warnings
        # A suite whose calls were not seen at all may still be making them.
        prune = settings.prune and bool(metering.calls[name])
        warnings += _unused_entries(folder, name, prune=prune)
        if has_every_case:
            cases = [entry.case.name for entry in (*job.suite.entries, *job.plan.entries)]
            fixture = [None] if job.suite.around_suite else []
            stale = folder.files_of_other_cases(name, [*cases, *fixture])
            warnings += _unused_files(folder, stale, "case", prune=settings.prune)
    has_every_suite = has_every_case and not (selection.filters or selection.variants)
    if has_every_suite and _sees_every_suite(settings, folder):
        stale = _files_of_other_suites(folder, [f.suite for f in workspace.suites], settings)
        jobs[-1].result.warnings += _unused_files(folder, stale, "suite", prune=settings.prune)


def _files_of_other_suites(
    folder: RecordingFolder, suites: Sequence[Suite], settings: Settings
) -> list[Path]:
    """List the recordings of suites and variants that are gone.

    Only a run of several models can tell that one is no longer compared.
    """
    plain = [run for suite in suites for run in suite.in_variants(())]
    compared = [run for suite in suites for run in suite.in_variants(settings.variant_models)]

    def is_on_a_model(title: str) -> bool:
        for run in plain:
            if variant := variant_in(title, mask(run.name)):
                model = names_of(variant)[-1]
                if variant == on_model(run.variant_name, model) and _is_model(model):
                    return True
        return False

    return folder.files_of_other_suites(
        [run.title for run in (*plain, *compared)],
        lambda title: not settings.variant_models and is_on_a_model(title),
    )


def _is_model(text: str) -> bool:
    try:
        return bool(parse_model(text))
    except ConfigError:
        return False


def _sees_every_suite(settings: Settings, folder: RecordingFolder) -> bool:
    """Whether discovery covered every suite that may have recordings in the folder."""
    is_inside = folder.root.resolve().is_relative_to(settings.folder)
    return is_inside and settings.folder == settings.root and not settings.exclude


def _unused_entries(folder: RecordingFolder, suite: str, *, prune: bool) -> list[str]:
    unused = folder.unused[suite]
    if prune:
        for recording, entries in unused.items():
            recording.prune(entries)
    what = plural(sum(map(len, unused.values())), "unused recorded call")
    return _notice(folder, what, sorted(recording.path for recording in unused), prune)


def _unused_files(
    folder: RecordingFolder, paths: list[Path], owner: str, *, prune: bool
) -> list[str]:
    if prune:
        for path in paths:
            files.remove(path)
    what = f"{plural(len(paths), 'unused recording')} whose {owner} no longer exists"
    return _notice(folder, what, paths, prune)


def _notice(folder: RecordingFolder, what: str, paths: list[Path], pruned: bool) -> list[str]:
    if not paths:
        return []
    names = shorten(", ".join(path.relative_to(folder.root).as_posix() for path in paths), 400)
    return [f"pruned {what}: {names}" if pruned else f"{what}, which --prune removes: {names}"]
