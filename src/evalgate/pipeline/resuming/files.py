"""Tells which of the project's files have changed since an invocation began.

A plain run only lists the files, and digests a few. The change time of a file, which no program
can set back, shows whether it was touched since. A digest then excuses one that is as it was.
"""

import hashlib
import itertools
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from evalgate.definitions.checkouts import ENVIRONMENT_MARKS, checkout_at, checkout_of
from evalgate.pipeline.resuming.journal import Notes
from evalgate.schema.limits import MIB
from evalgate.store.revision import VERSION_TABLE

# Inodes by name, by folder. A folder is relative to the root, and ends in a slash or is empty.
Listing: TypeAlias = dict[str, dict[str, int]]
Change: TypeAlias = Literal["added", "edited", "removed"]

_SCRIPTS = (".py", ".pyx", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".go", ".rs", ".rb", ".sh")
_SOURCE = (*_SCRIPTS, ".java", ".kt", ".cs", ".php", ".c", ".cpp", ".h", ".sql", ".env")
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb")
# Compiled code reads these unseen, and git is often told to ignore them.
_DATA = (*_DATABASES, ".parquet", ".arrow", ".faiss", ".index", ".onnx", ".gguf", ".safetensors")
_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "site-packages", "htmlcov"}
_BY_PRODUCT = (
    r"(^|/)(logs?|te?mp|(\w+[_-])?caches?|mlruns|wandb|[^/]+\.egg-info)/"
    r"|(\.(log(\.\d+)?|out|err|pid|flag|tmp|bak|orig|sw[op]|py[co])|-(wal|shm|journal)|~)$"
)
_REPORT = (
    rb'\s*\{\s*"format":\s*\d+,.*"exitCode"|(<\?xml[^>]*>\s*)?<testsuites name="evalgate"'
    rb"|## evalgate: |(?i:<!doctype html>).*\xc2\xb7 evalgate</title>"
)
_CREDENTIAL = r"^EVALGATE_|(KEY|TOKEN|SECRET|PASSWORD)$"
_MAX_DIGESTED = 8 * MIB
# What stands for the digest of a file with no content, and of a report or a store of evalgate's.
_EMPTY, _OURS = "empty", "evalgate"


def list_files(root: Path) -> Listing:
    """List the files under the root, less environments, caches and other worktrees."""
    listing: Listing = {}
    ours, walked, waiting = checkout_of(root), [root], [""]
    while waiting:
        folder = waiting.pop()
        try:
            with os.scandir(os.path.join(root, folder)) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            continue
        theirs = checkout_at(root / folder) if folder and ".git" in entries else None
        if (folder and not ENVIRONMENT_MARKS.isdisjoint(entries)) or (
            ours and theirs and ours.is_other_worktree(theirs)
        ):
            continue
        files = listing[folder] = {}
        for name, entry in entries.items():
            if (name[0] == "." and name != ".env") or name in _SKIPPED_FOLDERS:
                continue
            if entry.is_symlink() and os.path.isdir(entry):
                real = Path(entry).resolve()
                if not any(real.is_relative_to(p) or p.is_relative_to(real) for p in walked):
                    walked.append(real)
                    waiting.append(f"{folder}{name}/")
            elif entry.is_dir(follow_symlinks=False):
                waiting.append(f"{folder}{name}/")
            else:
                files[name] = entry.inode()
    return listing


def digests(root: Path, notes: Notes, since: float) -> Iterator[tuple[str, str | None, int]]:
    """Give the path, digest and size of each file that is left. One touched `since` gets none.

    Those that the run has read come first, and then source code.
    """

    def listed(*, source: bool) -> Iterator[str]:
        for folder, names in notes["listing"][0].items():
            yield from (folder + name for name in names if name.endswith(_SOURCE) == source)

    done = {path for batch in notes["digests"] for path in batch}
    for path in itertools.chain(notes["read"], listed(source=True), listed(source=False)):
        if path not in done:
            done.add(path)
            digest, size = _digest(root / path)
            is_valid = digest in (_EMPTY, _OURS) or _touched_at(root / path) < since
            yield path, digest if is_valid else None, size


def _digest(path: Path) -> tuple[str | None, int]:
    """Digest a file, unless it is large or cannot be read. Also gives the bytes that were read."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None, 0
        is_large = status.st_size > _MAX_DIGESTED
        if path.name == ".env":
            return _hash(_variables(path)), status.st_size
        with path.open("rb") as file:
            data = file.read(MIB if is_large else -1)
    except (OSError, ValueError):
        return None, 0
    is_store = data.startswith(b"SQLite format 3") and VERSION_TABLE.encode() in data
    if is_store or re.match(_REPORT, data[:2000], re.DOTALL):
        return _OURS, len(data)
    return None if is_large else _hash(data), len(data)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20] if data else _EMPTY


def _variables(path: Path) -> bytes:
    """Read a .env file without its keys, which may be renewed, or its settings, compared apart."""
    from dotenv import dotenv_values

    values = dotenv_values(path, encoding="utf-8-sig", interpolate=False).items()
    kept = sorted(pair for pair in values if not re.search(_CREDENTIAL, pair[0]))
    return ascii(kept).encode() if kept else b""


def _touched_at(path: Path | str) -> float:
    try:
        own = os.lstat(path)
        return max(own.st_ctime, os.stat(path).st_ctime if stat.S_ISLNK(own.st_mode) else 0)
    except OSError:
        return 0


def changes(
    root: Path, notes: Notes, since: float, ran_until: float, outputs: Iterable[str] = ()
) -> tuple[dict[str, Change], list[str]]:
    """List the changes that could alter a result, and apart, the files that the run itself made.

    What a child process or compiled code writes is not seen. It is taken to be any new file or
    database that was last written by `ran_until`, unless it is source code or the run read it.
    """
    before = {path: digest for batch in notes["digests"] for path, digest in batch.items()}
    read, written = set(notes["read"]), {*notes["written"], *outputs}
    kinds_read = {_kind(path) for path in read}
    found: dict[str, Change] = {}
    made, doubtful = [], []
    for path, change in _touched(root, notes["listing"][0], read, since):
        # A recording is two levels down in the folder of --record.
        is_recording = path.endswith(".json") and str(Path(path).parent.parent) in written
        if path in written or is_recording:
            continue
        old = _EMPTY if change == "added" else before.get(path)
        new = _EMPTY if change == "removed" else _digest(root / path)[0]
        if _OURS in (old, new) or (
            old and old == new and (change == "edited" or path.endswith(".env"))
        ):
            continue
        if path in read or path.endswith(_SOURCE):
            found[path] = change
        elif re.search(_BY_PRODUCT, path) or (
            change != "edited" and (old == new == _EMPTY or _is_marker(root / path))
        ):
            continue
        elif (
            (old == _EMPTY or path.endswith(_DATABASES))
            and 0 < _touched_at(root / path) <= ran_until
            and (change != "added" or _kind(path) not in kinds_read)
        ):
            made.append(path)
        else:
            found[path] = change
            if not path.endswith(_DATA) and _kind(path) not in kinds_read:
                doubtful.append(path)
    ignored = _ignored_by_git(root, doubtful)
    return {path: found[path] for path in sorted(found) if path not in ignored}, made


def _touched(
    root: Path, listing: Listing, read: Collection[str], since: float
) -> Iterator[tuple[str, Change]]:
    before, now = _inodes(listing), _inodes(list_files(root))
    for path in before.keys() | now.keys() | set(read):
        if path not in now and (path in before or not os.path.exists(root / path)):
            yield path, "removed"
        elif path in now and path not in before:
            yield path, "added"
        elif before.get(path) != now.get(path) or _touched_at(f"{root}/{path}") >= since:
            yield path, "edited"


def _inodes(listing: Listing) -> dict[str, int]:
    return {folder + name: n for folder, names in listing.items() for name, n in names.items()}


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _is_marker(path: Path) -> bool:
    """Whether it is a file such as `READY`, which tells a state by being there."""
    return not path.suffix and not os.access(path, os.X_OK)


def _ignored_by_git(root: Path, paths: list[str]) -> set[str]:
    """Without git, or if it fails, nothing is ignored."""
    if not paths or checkout_of(root) is None:
        return set()
    try:
        answer = subprocess.run(
            ["git", "check-ignore", "--stdin", "-z"],
            input=os.fsencode("\0".join(paths)),
            cwd=root,
            capture_output=True,
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return set()
    return set(os.fsdecode(answer.stdout).split("\0"))
