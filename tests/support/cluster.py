"""A PostgreSQL cluster of a test's own, which it may stop and start."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.project import missing_program

# PostgreSQL refuses to run as root.
_OWNER = "postgres" if os.name == "posix" and os.geteuid() == 0 else None


class Cluster:
    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale", "C", "-N")

    def start(self):
        options = f"-p {self._port} -k {self._folder} -c listen_addresses=127.0.0.1 -c fsync=off"
        self._run("pg_ctl", "-l", self._folder / "log", "-o", options, "--wait", "start")

    def crash(self):
        """Stops with no checkpoint, so the next start is a recovery."""
        if (self._folder / "postmaster.pid").exists():
            self._run("pg_ctl", "-m", "immediate", "--wait", "stop")

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._folder, *args]
        done = subprocess.run(command, cwd="/", user=_OWNER, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr


@contextmanager
def own_cluster():
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    if not initdb:
        missing_program("install PostgreSQL, so that `initdb` is on PATH")
    with tempfile.TemporaryDirectory() as folder:
        if _OWNER:
            shutil.chown(folder, _OWNER)
        cluster = Cluster(Path(initdb).resolve().parent, Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.crash()
