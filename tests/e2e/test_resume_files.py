"""Which changes to a project's files keep a run from being resumed."""

import os
import shutil
import sqlite3
import subprocess
import time
from collections import defaultdict
from contextlib import closing

import pytest
from support.project import missing_program

from evalgate.pipeline.resuming.files import changes, digests, list_files

FILES = {
    ".gitignore": "build/\ndata/\n",
    ".env": "TONE=warm\nOPENAI_API_KEY=old\n",
    ".prompts/hidden.txt": "read by the run",
    ".venv/lib.py": "",
    "env/pyvenv.cfg": "",
    "app/agent.py": "x = 1",
    "app/cache/client.py": "x = 1",
    "prompts/system.md": "Be kind.",
    "tools.yaml": "a: 1",
    "build/notes.txt": "ignored",
    "data/orders.csv": "1,2",
    "data/index.faiss": "vectors",
    "calls.txt": "1",
    "DOWN": "1",
    "old.json": '{"format": 1, "exitCode": 0}',
}
READ = [".prompts/hidden.txt", "prompts/system.md", "data/orders.csv"]
# A path, its new text or None, and the change that is reported.
TABLE = [
    ("app/agent.py", "x = 2", "edited"),
    ("app/agent.py", None, "removed"),
    ("app/__init__.py", "", "added"),
    ("app/cache/client.py", "x = 2", "edited"),
    ("prompts/system.md", "Be curt.", "edited"),
    ("prompts/more.md", "Be brief.", "added"),
    (".prompts/hidden.txt", "other", "edited"),
    (".prompts/hidden.txt", None, "removed"),
    ("tools.yaml", "a: 2", "edited"),
    ("data/orders.csv", "1,3", "edited"),
    ("data/index.faiss", "others", "edited"),
    (".env", "TONE=cold\nOPENAI_API_KEY=old\n", "edited"),
    (".env", "OPENAI_API_KEY=new\r\nTONE=warm\r\n", None),
    ("app/agent.py", "x = 1", None),
    ("calls.txt", "2", None),
    ("DOWN", None, None),
    (".venv/lib.py", "x = 2", None),
    ("env/lib.py", "x = 2", None),
    ("app/__pycache__/agent.pyc", "code", None),
    (".pytest_cache/v", "1", None),
    ("llm_cache/reply.json", "{}", None),
    ("server.log", "started", None),
    ("app/agent.py~", "x = 0", None),
    ("old.json", None, None),
    ("new.json", '{\n  "format": 1,\n  "exitCode": 3}', None),
    ("new.xml", '<?xml version="1.0"?>\n<testsuites name="evalgate">', None),
    ("recordings/suite/case.json", "{}", None),
]


def write(root, name, text):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink() if text is None else path.write_text(text)


def snapshot(root, *, digested=True):
    # A file's times come from a clock that lags by up to a tick.
    since = time.time()
    time.sleep(0.02)
    notes = defaultdict(list, listing=[list_files(root)], read=READ)
    notes["written"] = ["calls.txt", "recordings"]
    if digested:
        notes["digests"] = [{path: digest for path, digest, _ in digests(root, notes, since)}]
    return lambda ran_until=0: changes(root, notes, since, ran_until)


@pytest.fixture(params=["git", "no git"])
def root(request, tmp_path):
    for name, text in FILES.items():
        write(tmp_path, name, text)
    if request.param == "git":
        if not shutil.which("git"):
            missing_program("git is not installed")
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    return tmp_path


def test_what_counts_as_a_change(root):
    for name, text, change in TABLE:
        changed = snapshot(root)
        write(root, name, text)
        assert changed() == ({name: change} if change else {}, []), (name, text)
        write(root, name, FILES.get(name))


def test_a_file_that_git_ignores_counts_only_without_git(root):
    changed = snapshot(root)
    write(root, "build/notes.txt", "other")
    assert bool(changed()[0]) != (root / ".git").exists()


def test_a_file_with_no_digest_is_judged_by_its_change_time_and_inode(root):
    write(root, "prompts2/system.md", "Be curt.")
    changed = snapshot(root, digested=False)
    assert changed() == ({}, [])
    before = (root / "tools.yaml").stat()
    write(root, "tools.yaml", "a: 2")
    os.utime(root / "tools.yaml", ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "prompts").rename(root / ".old")
    (root / "prompts2").rename(root / "prompts")
    assert changed()[0] == {
        "prompts/system.md": "edited",
        "prompts2/system.md": "removed",
        "tools.yaml": "edited",
    }


def test_what_a_child_process_wrote_during_the_run_is_no_change(root):
    changed = snapshot(root)
    write(root, "trace.jsonl", "{}")
    write(root, "prompts/more.md", "Like a prompt that the run read.")
    with closing(sqlite3.connect(root / "app.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    found, made = changed(time.time() + 1)
    assert (found, sorted(made)) == ({"prompts/more.md": "added"}, ["app.db", "trace.jsonl"])
    assert sorted(changed()[0]) == ["app.db", "prompts/more.md", "trace.jsonl"]


def test_a_linked_folder_is_followed_once(root, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    write(shared, "policy.md", "Refund.")
    (root / "shared").symlink_to(shared)
    (shared / "back").symlink_to(root)
    changed = snapshot(root)
    write(shared, "policy.md", "Refuse.")
    assert changed()[0] == {"shared/policy.md": "edited"}
