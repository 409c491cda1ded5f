"""A real `evalgate serve`, on a free loopback port."""

import re
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager

import httpx
import pytest

from support import replies
from support.project import Project


def wait_until(condition, seconds=90):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"still waiting after {seconds} s for {condition}")
        time.sleep(0.05)
    return value


class Daemon:
    """A command that runs until it is stopped, with its output in a file."""

    # Another installation's `evalgate`. By default, this one's, with its replies checked.
    program = None

    def __init__(self, root, env):
        self.root = root
        self._env = Project(root).env | (env or {})
        self._log = root / f"{uuid.uuid4().hex}.log"
        self.process = None

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def launch(self, args, ready):
        """Gives the match of the pattern `ready`, once it is printed."""
        command = [self.program] if self.program else [sys.executable, "-P", replies.__file__]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, args)],
                cwd=self.root,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def announced():
            assert self.process.poll() is None, self.output
            return re.search(ready, self.output)

        return wait_until(announced)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        """SIGTERM. Gives the exit code."""
        self.process.terminate()
        return self.process.wait(60)


class Server(Daemon):
    def __init__(self, root, db=None, apps=(), env=None, args=()):
        super().__init__(root, env)
        self.db = db or f"sqlite:///{root / f'server-{uuid.uuid4().hex[:8]}.db'}"
        self._args = ["--db", self.db, *(f"--app={app}" for app in apps), *args]
        self.port = 0

    def start(self):
        found = self.launch(["serve", "--port", self.port, *self._args], r"(http://\S+:(\d+))\s")
        self.url, self.port = found[1], int(found[2])

    def restart(self):
        """On the same port and database."""
        self.kill()
        self.start()

    def make_key(self, account="default", scopes=(), daily_limit=None):
        from evalgate.service.accounts.keys import create_key
        from evalgate.store.database import Store

        with closing(Store(self.root, self.db)) as store:
            return create_key(store, account, scopes, daily_limit)

    def http(self, key=None):
        headers = {"Authorization": f"Bearer {key or self.key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False)


@contextmanager
def servers(root):
    """Gives `serve(db=None, apps=(), env=None, args=())`. Apps are imported from `root`."""
    started = []

    def serve(db=None, apps=(), env=None, args=()):
        server = Server(root, db, apps, env, args)
        started.append(server)
        server.start()
        server.key = server.make_key()
        return server

    try:
        yield serve
    finally:
        for server in started:
            server.kill()
    for server in started:
        assert replies.MISMATCH not in server.output, server.output
