"""Writes the report files atomically, marking each incomplete until the verdict replaces it.

This runs before anything else, so the gate and the renderers are imported on first use.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.schema.descriptors import drain, original
from evalgate.schema.errors import ConfigError

if TYPE_CHECKING:
    from evalgate.gate.verdict import Policy, Verdict
    from evalgate.schema.results import Results

_UNFINISHED = "incomplete: evalgate is still running, or was stopped before it reached a verdict"
_INCOMPLETE = {
    "junit": f"""\
<?xml version="1.0" encoding="utf-8"?>
<testsuites name="evalgate" tests="1" failures="0" errors="1" time="0">
<testsuite name="evalgate" tests="1" failures="0" errors="1" skipped="0" time="0">
<testcase classname="evalgate" name="incomplete" time="0">
<error type="incomplete" message="{_UNFINISHED}">{_UNFINISHED}</error>
</testcase>
</testsuite>
</testsuites>
""",
    "json": f"""\
{{"format": 1, "exitCode": 3, "incomplete": true,
 "errors": [{{"file": null, "message": "{_UNFINISHED}"}}], "suites": []}}
""",
    "markdown": f"## evalgate: INCOMPLETE\n\n{_UNFINISHED}.\n",
    "html": f"""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="color-scheme" content="light dark">
<title>INCOMPLETE · evalgate</title>
<h1>INCOMPLETE</h1>
<p>{_UNFINISHED}.</p>
</html>
""",
}
REPORT_KINDS = tuple(_INCOMPLETE)
_CASE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".yaml", ".yml", ".gz", ".xlsx", ".parquet"}
_INPUT_SUFFIXES = {".py", ".toml", ".db", *_CASE_SUFFIXES}


class Destination:
    def __init__(self, path: Path) -> None:
        self.is_stream = False
        self._descriptor: int | None = None
        self._data = b""
        self._staged: Path | None = None
        # A path that cannot be examined gives its error when it is written.
        with suppress(OSError):
            status = path.stat()
            self._descriptor = _standard_descriptor(status)
            self.is_stream = self._descriptor is not None or not (
                stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
            )
        # Settled now, because a suite may change the working folder.
        self.path = path.absolute() if self.is_stream else Path(os.path.realpath(path))

    def stage(self, data: bytes | Iterable[bytes]) -> None:
        """Prepares the write, without changing what a reader of the path sees."""
        chunks = [data] if isinstance(data, bytes) else data
        if self.is_stream:
            self._data = b"".join(chunks)
            return
        if not self.path.parent.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._staged = self.path.parent / f".evalgate-{os.urandom(6).hex()}.tmp"
        try:
            file = self._staged.open("wb")
        except OSError as error:
            self.unstage()
            # A writable file in a read-only folder can still be written in place.
            if error.errno not in (errno.EACCES, errno.EROFS) or not self.path.is_file():
                raise
            self._data = b"".join(chunks)
            return
        try:
            with file:
                file.writelines(chunks)
        except BaseException:
            self.unstage()
            raise

    def commit(self) -> None:
        if self._staged is not None:
            try:
                self._staged.replace(self.path)
                return
            except OSError as error:
                # So can a file that is mounted into a container, though it cannot be replaced.
                if error.errno != errno.EBUSY:
                    raise
                self._data = self._staged.read_bytes()
            finally:
                self.unstage()
        drain()
        target = self.path if self._descriptor is None else os.dup(original(self._descriptor))
        with open(target, "wb") as file:
            file.write(self._data)

    def unstage(self) -> None:
        if self._staged is not None:
            with suppress(OSError):
                self._staged.unlink()
            self._staged = None

    def abandon(self) -> None:
        """Removes what cannot be brought up to date, since it may be an earlier, green report."""
        if not self.is_stream:
            with suppress(OSError):
                self.path.unlink()


def _standard_descriptor(status: os.stat_result) -> int | None:
    """Standard output or error, if it is this file: the shell may have pointed it at one."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if any(
                os.path.samestat(status, os.fstat(d)) for d in (descriptor, original(descriptor))
            ):
                return descriptor
    return None


def _is_an_input(path: Path) -> bool:
    """Whether the file is source code or cases, named by mistake."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = "".join(file.read(200).split())
    except OSError:
        return False
    return path.suffix.lower() in _INPUT_SUFFIXES or start.startswith(("[{", '{"cases"'))


class ReportFiles:
    """Writes the reports at `paths`, keyed by `REPORT_KINDS`. `command` starts a rerun line."""

    def __init__(self, paths: Mapping[str, Path], *, command: str = "evalgate run") -> None:
        self._paths = paths
        self._command = command
        self._usable: dict[str, Destination] = {}
        self._faults: list[str] = []
        owners: dict[Path, str] = {}
        for kind, path in paths.items():
            destination = Destination(path)
            owner = owners.setdefault(destination.path, kind)
            if path.name.startswith("--"):
                self._faults.append(f"--{kind} needs a file name, and was followed by {path.name}.")
            elif path.name == "-":
                self._faults.append(f"--{kind} needs a file name; standard output is /dev/stdout.")
            elif not destination.is_stream and _is_an_input(destination.path):
                self._faults.append(
                    f"--{kind} writes a report, and would replace {path}, which is not one. "
                    "Name another file."
                )
            elif owner == kind:
                self._usable[kind] = destination
            else:
                self._faults.append(
                    f"--{owner} and --{kind} both name {path}. Give each report its own file."
                )

    def mark_incomplete(self) -> None:
        for kind, destination in list(self._usable.items()):
            if destination.is_stream:
                continue
            try:
                destination.stage(_INCOMPLETE[kind].encode())
                destination.commit()
            except OSError as error:
                self._give_up(kind, error)
        if self._faults:
            raise ConfigError("\n".join(self._faults))

    def write(self, results: Results, policy: Policy) -> Verdict:
        """Decides and writes. A report that cannot be written changes what the others say."""
        from dataclasses import replace

        from evalgate.gate.verdict import decide
        from evalgate.schema.results import Problem

        while True:
            told = "\n".join(problem.message for problem in results.problems)
            untold = [Problem(fault) for fault in self._faults if fault not in told]
            verdict = decide(replace(results, problems=results.problems + untold), policy)
            if self._publish(verdict):
                return verdict

    def _publish(self, verdict: Verdict) -> bool:
        # What a stream was told cannot be taken back, so streams go last, and once.
        pending = sorted(self._usable.items(), key=lambda entry: entry[1].is_stream)
        try:
            for kind, destination in pending:
                destination.stage(self._render(kind, verdict))
            for kind, destination in pending:
                destination.commit()
                if destination.is_stream:
                    del self._usable[kind]
        except OSError as error:
            self._give_up(kind, error)
            return False
        finally:
            for _, destination in pending:
                destination.unstage()
        return True

    def _render(self, kind: str, verdict: Verdict) -> bytes | Iterable[bytes]:
        if kind == "junit":
            from evalgate.reports.junit import render_junit

            return render_junit(verdict, self._command)
        if kind == "markdown":
            from evalgate.reports.markdown import render_markdown

            return render_markdown(verdict, self._command)
        if kind == "html":
            from evalgate.reports.html import render_html

            return render_html(verdict, self._command)
        from evalgate.reports.json_report import json_chunks

        return json_chunks(verdict)

    def _give_up(self, kind: str, error: OSError) -> None:
        self._usable.pop(kind).abandon()
        self._faults.append(
            f"--{kind}: cannot write {self._paths[kind]}: {error.strerror or error}. "
            "Name a file in a folder that can be written to."
        )
