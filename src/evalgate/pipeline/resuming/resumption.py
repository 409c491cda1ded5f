"""Makes an invocation resumable, and carries an earlier one on."""

import itertools
import os
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalgate.gate.verdict import Verdict
from evalgate.pipeline.job import Job
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.resuming import terms
from evalgate.pipeline.resuming.earlier import START_AGAIN, Earlier
from evalgate.pipeline.resuming.journal import BEAT_SECONDS, Journal, journals_in
from evalgate.pipeline.resuming.progress import Progress, is_unfinished
from evalgate.pipeline.resuming.watch import FileWatch
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.reports.console import Console
from evalgate.reports.files import REPORT_KINDS
from evalgate.runner.session import Session
from evalgate.schema.descriptors import original
from evalgate.schema.errors import Aborted, ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MIB
from evalgate.schema.paths import relative_path
from evalgate.schema.refusals import NotFound
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, shorten

_JOURNALS_KEPT = 10
# Files are digested in batches: one before the cases, and then one a beat while they run.
_BATCH_FILES, _BATCH_BYTES = 300, 4 * MIB
_MAX_BATCHES = 200
_HINTED = (ExitCode.UNDECIDED, ExitCode.INTERRUPTED, ExitCode.TERMINATED)


class Resumption:
    """Make it in the folder where the command was typed, before any of the user's code loads."""

    def __init__(
        self,
        settings: Settings,
        selection: Selection,
        flags: Mapping[str, Any],
        cwd: Path | None,
        earlier: Earlier | None,
        console: Console,
    ) -> None:
        self._console = console
        self._settings, self._earlier, root = settings, earlier, settings.root
        self._outputs = _outputs(settings)
        if earlier:
            self._outputs += earlier.check(settings, self._outputs)
        self._header: JsonObject = {
            "since": time.time(),
            "folder": relative_path(settings.folder, root),
            "typedIn": relative_path(selection.typed_in or Path.cwd(), root),
            "selection": terms.saved_selection(selection),
            # The list that --failed reads has changed by the time that the run is resumed.
            "failures": selection.failed and {k: [*v] for k, v in selection.last_failures.items()},
            "flags": terms.saved_flags(flags, root),
            "fixed": terms.fixed_settings(settings),
        }
        # The filters tell it from other unfinished runs, and may select a nested project.
        words = ["evalgate", "run", *selection.filters, *(["--cwd", str(cwd)] if cwd else [])]
        words += ["--shard", selection.shard] if selection.shard else []
        self._command = shlex.join([*words, "--resume"])
        self._journal: Journal | None = None
        self._session: Session | None = None
        self._ended = threading.Event()
        self._watch = FileWatch(root)
        self._beating: threading.Thread | None = None

    @property
    def earlier_suite_runs(self) -> list[str]:
        return self._earlier.suite_runs if self._earlier else []

    async def begin(self, jobs: Sequence[Job], session: Session) -> None:
        """Open the journal once the suites are planned, and give each what it keeps."""
        local = [job for job in jobs if isinstance(job, LocalJob)]
        remote = next((job for job in jobs if not isinstance(job, LocalJob)), None)
        if self._earlier and remote:
            self._earlier.give_up(
                f"the server would run the suite {shorten(remote.suite.title)!r}, and only a run "
                f"made here can be resumed. Instead, {START_AGAIN}."
            )
        can_resume = os.name == "posix" and not remote and any(job.backend for job in local)
        if not self._earlier and not can_resume:
            self._watch.stop()
            return
        self._header["suites"] = {mask(job.suite.title): terms.suite_terms(job) for job in local}
        with self._watch.paused():
            journal = await self._carry_on(local) if self._earlier else self._open(local)
            if journal is None:
                self._watch.stop()
                return
            self._journal, self._session = journal, session
            for path in self._outputs:
                journal.note("written", path)
            self._watch.write_to(journal)
            batches = self._digest(journal)
            next(batches, None)
            journal.note("process", [os.getpid(), time.time()])
        self._beating = threading.Thread(
            target=self._beat, args=(journal, batches), name="evalgate-journal", daemon=True
        )
        self._beating.start()

    def _open(self, jobs: Sequence[LocalJob]) -> Journal | None:
        """Begin a journal. A run in a folder that cannot be written goes on without one."""
        from evalgate.pipeline.resuming.files import list_files

        root = self._settings.root
        for path, _ in journals_in(root)[_JOURNALS_KEPT - 1 :]:
            _discard(path)
        try:
            journal = Journal.create(root, self._header)
        except OSError:
            return None
        journal.note("listing", list_files(root))
        for job in jobs:
            job.progress = Progress(job, journal)
        return journal

    async def _carry_on(self, jobs: Sequence[LocalJob]) -> Journal:
        earlier = self._earlier
        assert earlier
        earlier.refuse(terms.suite_changes(earlier.header["suites"], self._header["suites"]))
        self._header = earlier.header
        for job in jobs:
            job.progress = Progress(job, earlier.journal)
            try:
                await job.progress.restore()
            except NotFound:
                earlier.give_up(f"the store no longer has it. Instead, {START_AGAIN}.")
            if job.backend is None:
                name = shorten(job.suite.title)
                self._console.warn(f"the suite {name!r} is virtual, so all of it is run again")
        kept = sum(len(case.attempts) for job in jobs for case in job.result.cases)
        total = sum(len(job.result.cases) * job.result.repeats for job in jobs)
        self._console.tell(f"Resuming: {kept:,} of {plural(total, 'result')} kept")
        return earlier.journal

    def _digest(self, journal: Journal) -> Iterator[None]:
        """Digest the files that have no digest yet, pausing after each batch."""
        from evalgate.pipeline.resuming.files import digests

        pending = digests(self._settings.root, journal.notes, self._header["since"])
        for _ in range(_MAX_BATCHES - len(journal.notes["digests"])):
            batch, size = {}, 0
            for path, digest, count in itertools.islice(pending, _BATCH_FILES):
                batch[path] = digest
                if (size := size + count) >= _BATCH_BYTES:
                    break
            if not batch:
                return
            journal.note("digests", batch)
            yield

    def _beat(self, journal: Journal, batches: Iterator[None]) -> None:
        with self._watch.paused():
            while not self._ended.wait(BEAT_SECONDS):
                journal.show_life()
                # A case's mocks of files may raise anything. Change times then decide alone.
                with suppress(Exception):
                    next(batches, None)

    def end(self, verdict: Verdict) -> str | None:
        """Close the journal. Returns the advice on resuming, if that could finish the run."""
        self._watch.stop()
        self._ended.set()
        if (journal := self._journal) is None:
            return None
        if self._beating:
            self._beating.join()
        try:
            if self._is_over(verdict):
                journal.delete()
                if verdict.exit_code in (ExitCode.PASSED, ExitCode.FAILED):
                    self._discard_overtaken()
            elif self._stop(journal) and verdict.exit_code in _HINTED:
                return self._advice()
            return None
        finally:
            journal.close()

    def _is_over(self, verdict: Verdict) -> bool:
        if self._session and self._session.metering:
            try:
                self._session.metering.guard.raise_if_refused()
            except Aborted:  # A run that is stored may have made the refused call.
                return True
        # The merge may yet need what a shard left undecided.
        if verdict.exit_code == ExitCode.PASSED and not verdict.shard:
            return True
        if verdict.interrupted or any(p.exit_code == ExitCode.UNDECIDED for p in verdict.problems):
            return False
        return not any(is_unfinished(each.result, verdict.policy) for each in verdict.suites)

    def _stop(self, journal: Journal) -> bool:
        """Note the files that the run made. Returns whether it can be resumed as things stand."""
        from evalgate.pipeline.resuming.files import changes

        notes = journal.notes
        changed, made = changes(self._settings.root, notes, self._header["since"], time.time())
        for path in made:
            journal.note("written", path)
        journal.note("stopped", notes["process"][-1])
        return not (changed or journal.is_lost or notes["unstored_miss"])

    def _advice(self) -> str:
        unsaved = [terms.flag_of(name) for name, v in self._header["flags"].items() if v is None]
        again = f"  (and the same {' and '.join(unsaved)})" if unsaved else ""
        return f"resume: {self._command}{again}"

    def _discard_overtaken(self) -> None:
        """Discard the unfinished runs of what this one has now decided."""
        ours = self._header
        for path, theirs in journals_in(self._settings.root):
            same = all(theirs[key] == ours[key] for key in ("folder", "fixed"))
            if same and ours["selection"] in ({}, theirs["selection"]):
                _discard(path)


def _discard(path: Path) -> None:
    """Delete a journal, unless its process lives."""
    with suppress(OSError):
        journal = Journal(path)
        journal.delete()
        journal.close()


def _outputs(settings: Settings) -> list[str]:
    """List the files and folders that are evalgate's in this invocation, from the root."""
    paths = [getattr(settings, name) for name in (*REPORT_KINDS, "baseline", "record")]
    # Where the shell sends the output, on a system that tells.
    paths += [f"/dev/fd/{original(descriptor)}" for descriptor in (1, 2)]
    found = (os.path.realpath(path) for path in paths if path)
    return [relative_path(path, settings.root) for path in found]
