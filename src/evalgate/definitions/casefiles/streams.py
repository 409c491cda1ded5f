"""Opens a case file as text that is read piece by piece, and bounds what a packed file holds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from evalgate.definitions.casefiles.faults import TOO_LARGE, Fault
from evalgate.schema.limits import MAX_CASE_BYTES, MIB

# Written as an escape, one byte of a case takes up to six characters.
MAX_RECORD = 6 * MAX_CASE_BYTES
_UNPACKED_BYTES = 64 * MIB
_UNPACKED_RATIO = 100


@contextmanager
def open_text(file: Path, *, packed: bool) -> Iterator[TextIO]:
    """Open UTF-8 text. Line ends become "\\n", so it reads the same however git checked it out."""
    if packed:
        _check_gzip(file)
    try:
        with _open(file, packed, "strict") as stream:
            yield stream
    except UnicodeDecodeError:
        # The error's position is within a buffer, so the line has to be looked for.
        with _open(file, packed, "surrogateescape") as stream:
            bad = (
                n for n, line in enumerate(lines(stream), 1) if re.search("[\udc80-\udcff]", line)
            )
            raise Fault(
                next(bad, None),
                'the file is not UTF-8. Save it again as UTF-8 (in Excel: "CSV UTF-8").',
            ) from None


def lines(stream: TextIO) -> Iterator[str]:
    """Yield the lines from the start, refusing one that is too long to be a case."""
    stream.seek(0)
    number = 0
    while line := stream.readline(MAX_RECORD):
        number += 1
        if len(line) == MAX_RECORD:
            raise Fault(number, TOO_LARGE)
        yield line


def check_unpacked(unpacked: int, packed: int) -> None:
    if unpacked > _UNPACKED_BYTES + _UNPACKED_RATIO * packed:
        raise Fault(
            None,
            f"the file unpacks past the limit of {_UNPACKED_BYTES // MIB} MiB plus "
            f"{_UNPACKED_RATIO} times its size. Split it, or save it as plain CSV or JSON Lines.",
        )


def _open(file: Path, packed: bool, errors: str) -> TextIO:
    if not packed:
        return file.open(encoding="utf-8-sig", errors=errors)
    import gzip

    return gzip.open(file, "rt", encoding="utf-8-sig", errors=errors)


def _check_gzip(file: Path) -> None:
    import gzip
    import zlib

    size = file.stat().st_size
    try:
        with gzip.open(file) as stream:
            while stream.read(MIB):
                check_unpacked(stream.tell(), size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Fault(
            None, f"the gzip file is damaged or cut short ({error}). Download or pack it again."
        ) from None
