"""Manages the folder of --record or --replay: what is open, and what is no longer needed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from evalgate.llm.recordings import files
from evalgate.llm.recordings.case import CaseRecording
from evalgate.llm.recordings.entries import Entry
from evalgate.schema.errors import Aborted, ConfigError


class RecordingFolder:
    def __init__(self, root: Path, *, offline: bool) -> None:
        self.root = root
        self.offline = offline
        if not offline:
            try:
                root.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConfigError(f"--record {root} cannot be made a folder: {error}") from None
        elif not root.is_dir():
            raise ConfigError(f"--replay {root} is not a folder. Make it with --record {root}")
        self._open: dict[tuple[str, str | None], CaseRecording] = {}
        self._ended: Counter[CaseRecording] = Counter()
        self._cut_short: set[CaseRecording] = set()
        # By suite, and only of cases whose every repeat ran to its end.
        self.unused: defaultdict[str, dict[CaseRecording, list[Entry]]] = defaultdict(dict)
        self._preferred: dict[str, str] = {}

    def prefer(self, suite: str, *, over: str) -> None:
        """Use one suite's recording of a case, wherever it has one, in place of another's."""
        self._preferred[over] = suite

    def _owner(self, suite: str, case: str | None) -> str:
        other = self._preferred.get(suite)
        return other if other and files.path_of(self.root, other, case).exists() else suite

    def open(self, suite: str, case: str | None) -> CaseRecording:
        """Open a case's recording, which its repeats share."""
        if (suite, case) not in self._open:
            self._open[suite, case] = CaseRecording(self.root, self._owner(suite, case), case)
        return self._open[suite, case]

    def end_attempt(
        self, suite: str, case: str | None, *, whole: bool, repeats: int, all_repeats: bool
    ) -> None:
        """Count a finished repeat, and save the recording after the last.

        Without `all_repeats`, fewer are being run than the suite asks for.
        """
        recording = self._open[suite, case]
        self._ended[recording] += 1
        if not whole:
            self._cut_short.add(recording)
        if self._ended[recording] < repeats:
            return
        del self._open[suite, case], self._ended[recording]
        if recording in self._cut_short:
            self._cut_short.remove(recording)
        elif unused := recording.unused(None if all_repeats else repeats):
            self.unused[suite][recording] = unused
        recording.save()

    def reopen(self, suite: str, case: str | None) -> CaseRecording:
        """Open a recording for a rerun. The suite's fixture is served its calls once more."""
        if case is not None and (suite, case) not in self._open:
            # One with unused entries may be pruned, which must not undo what the rerun adds.
            path = files.path_of(self.root, self._owner(suite, case), case)
            if kept := next((each for each in self.unused[suite] if each.path == path), None):
                self._open[suite, case] = kept
        return self.open(suite, case)

    def end_rerun(self, suite: str, case: str | None, repeat: int, *, whole: bool) -> None:
        """Save a rerun's calls, and stop counting those that it needed as unused."""
        recording, unused = self._open[suite, case], self.unused[suite]
        recording.save()
        if recording in unused:
            spare = set(recording.unused(None) if whole else ())
            unused[recording] = [e for e in unused[recording] if e.repeat != repeat or e in spare]
            if not unused[recording]:
                del unused[recording]

    def save_unfinished(self, suite: str) -> None:
        """Save a suite's open recordings, so that a stop between repeats loses no paid call."""
        for recording in [self._open.pop(key) for key in list(self._open) if key[0] == suite]:
            recording.save()

    def files_of_other_cases(self, suite: str, cases: Iterable[str | None]) -> list[Path]:
        present = set(files.suite_folder(self.root, suite).glob("*.json"))
        if present:
            present -= {files.path_of(self.root, suite, case) for case in cases}
        return sorted(filter(_ours, present))

    def files_of_other_suites(
        self, suites: Collection[str], is_kept: Callable[[str], bool]
    ) -> list[Path]:
        """List the recordings of any suite but these, unless `is_kept` accepts its name."""
        known = {files.suite_folder(self.root, suite) for suite in suites}
        others = (path for path in self.root.glob("*/*.json") if path.parent not in known)
        return sorted(path for path in others if (ours := _ours(path)) and not is_kept(ours.suite))


def _ours(path: Path) -> files.Recording | None:
    """Read a file if it is a recording: named as one, not a link, and readable."""
    if files.has_our_name(path) and not (path.is_symlink() or path.parent.is_symlink()):
        with suppress(Aborted):
            return files.read(path)
    return None
