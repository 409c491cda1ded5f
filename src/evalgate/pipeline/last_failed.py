"""Remembers which cases did not pass when they last ran in a project, for `--failed`.

The list lies beside the local store. Until a run has used that store it lies in the home folder,
so that `--virtual` and `--url` add nothing to the project. It also does when the store's folder
cannot be written.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import SuiteVerdict, Verdict
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import sha256
from evalgate.schema.paths import once_free

# The names of cases by their suite's title, as a report spells both.
Failures: TypeAlias = Mapping[str, frozenset[str]]


def state_path(subject: str, root: Path) -> Path:
    """Name the place in the home folder for what is remembered of a project."""
    home = os.environ.get("XDG_STATE_HOME", "")
    home = home if os.path.isabs(home) else os.path.expanduser("~/.local/state")
    return Path(home, "evalgate", subject, sha256(ascii(str(root)))[:24])


class LastFailed:
    def __init__(self, root: Path) -> None:
        # Settled now, because a suite may change the environment.
        self._in_home = state_path("failed", root).with_suffix(".json")
        self._in_project = root / ".evalgate" / "failed.json"

    def read(self) -> Failures:
        """Read the list, or raise `ConfigError` if it is damaged."""
        path = max(self._in_project, self._in_home, key=_written_at)
        try:
            return {
                suite: frozenset(names) for suite, names in json.loads(path.read_bytes()).items()
            }
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"--failed cannot read its list of cases, {path}: {error}. "
                "Run once without --failed, which writes it again."
            ) from None

    def update(self, verdict: Verdict) -> None:
        """Take in the result of each case that ran. A list that cannot be written is dropped."""
        is_stored = any(suite.result.run_id for suite in verdict.suites)
        is_here = os.path.exists(self._in_project if not is_stored else self._in_project.parent)
        for path in (self._in_project, self._in_home) if is_here else (self._in_home,):
            with suppress(OSError):
                self._update_at(path, verdict)
                return
        _remove(self._in_project)
        _remove(self._in_home)

    def _update_at(self, path: Path, verdict: Verdict) -> None:
        if not os.path.exists(path.parent):
            if not (self._known() or _updated({}, verdict)):
                self._in_home.unlink(missing_ok=True)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            before = self._known()
            after = _updated(before or {}, verdict)
            if after != before:
                _write(path, after)
                if path != self._in_home:
                    _remove(self._in_home)

    def _known(self) -> Failures | None:
        try:
            return self.read()
        except ConfigError:
            return None


def _written_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return -1


def _updated(before: Failures, verdict: Verdict) -> Failures:
    after = dict(before)
    for suite in verdict.suites:
        name = as_reported(suite.result.title)
        after[name] = _failures(suite, after.get(name, frozenset()))
    return {suite: names for suite, names in after.items() if names}


def _failures(suite: SuiteVerdict, earlier: frozenset[str]) -> frozenset[str]:
    """A case that did not finish keeps its earlier result, as does one that a filter left out."""
    names = set(earlier)
    if suite.result.regrade_of:
        # Its answers may be older than a listed miss, so it adds to the list and clears nothing.
        missed = (c for c in suite.cases if c.status in ("failed", "errored") and not c.known)
        return earlier | {as_reported(case.result.name) for case in missed}
    for case in suite.cases:
        is_fine = (case.status == "passed" and not case.blocking) or case.known
        if is_fine and not earlier:
            continue
        name = as_reported(case.result.name)
        if not is_fine and (case.result.attempts or name in earlier):
            names.add(name)
        else:
            names.discard(name)
    return frozenset(names)


def _write(path: Path, failures: Failures) -> None:
    staged = path.with_suffix(".tmp")
    staged.write_text(json.dumps({suite: sorted(names) for suite, names in failures.items()}))
    once_free(lambda: staged.replace(path))


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep runs that end together, such as shards, from losing each other's failures."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network disks have no locks.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
