"""What can be checked of macOS and Windows from any system."""

import ntpath
import os
import subprocess
import sys

import pytest
from support.platforms import NEEDS_POSIX, TESTS
from support.project import REPO

from evalgate.schema.paths import once_free, relative_path


@pytest.mark.slow
@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_the_source_uses_only_what_the_system_has(system):
    cache = REPO / ".mypy_cache" / system
    words = [sys.executable, "-m", "mypy", "--platform", system, "--cache-dir", cache]
    done = subprocess.run(words, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_each_test_that_windows_skips_exists():
    for name in (name for names in NEEDS_POSIX.values() for name in names):
        file, _, test = name.partition("::")
        assert (f"def {test}(" if test else "def test_") in (TESTS / file).read_text("utf-8"), name


def test_a_path_on_another_drive_stays_whole(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        found = [relative_path(path, r"D:\app") for path in (r"D:\app\a.xml", r"C:\tmp\a.xml")]
    assert found == ["a.xml", r"C:\tmp\a.xml"]


def test_windows_waits_for_a_file_that_is_in_use(monkeypatch):
    refusals = [PermissionError(), PermissionError()]

    def replace():
        if refusals:
            raise refusals.pop()
        return "replaced"

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert once_free(replace) == "replaced"
