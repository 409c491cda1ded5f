import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.project import SCRIPTS, Project
from support.server import wait_until
from support.stored import Blocking

SUITE = Path(__file__).with_name("faults_suite.py")
REPORTS = ("--json", "report.json", "--junit", "junit.xml")


class Scene(Project):
    """A project whose last run was green: its reports are still there, and it is in the store."""

    def __init__(self, root, request, cleanup):
        super().__init__(root)
        self.env["EDITION"] = "second"
        self.fixture = request.getfixturevalue
        self.cleanup = cleanup
        self.file = root / ".evalgate" / "evalgate.db"
        # The store that the fault strikes, and the cases that it is known to hold, by run.
        self.db = None
        self.acknowledged = {}
        # The runs that ended before the fault.
        self.earlier = set()
        self.came_before(root / "report.json")

    def came_before(self, path):
        report = json.loads(path.read_bytes())
        self.acknowledge(report)
        self.earlier |= {suite["runId"] for suite in report["suites"]}

    def acknowledge(self, report):
        for suite in report["suites"]:
            self.acknowledged[suite["runId"]] = {case["name"] for case in suite["cases"]}

    def use(self, db):
        self.db, self.acknowledged = db, {}

    def launch(self, *args, shell='exec "$@"', command="run", **env):
        reports = () if "--json" in args else REPORTS
        words = ["-c", shell, "sh", SCRIPTS / "evalgate", command, *reports, *args]
        process = self.start(*words, program="/bin/sh", env=env)
        self.cleanup.callback(process.kill)
        return process

    def run(self, *args, **options):
        return self.finish(self.launch(*args, **options))

    def pause_at(self, stage, *args, **options):
        """Gives the process once it is at `stage`, and the cases before that are in the store."""
        process = self.launch(*args, PAUSE=stage, **options)

        def arrived():
            assert process.poll() is None, self.finish(process).output
            return (self.root / "paused").exists()

        wait_until(arrived)
        if stage in ("running", "grading") and "HOSTED" not in options:
            wait_until(self._two_are_stored)
        return process

    def resume(self, process):
        (self.root / "resume").touch()
        return self.finish(process)

    def stored(self):
        """Each stored run's status, and its cases that have a result."""
        with Blocking(self.root, self.db) as store:
            runs = [store.get_run(runId=run["runId"]) for run in store.history()["runs"]]
        return {
            run["runId"]: (run["status"], {c["name"] for c in run["cases"] if c["attempts"]})
            for run in runs
        }

    def checked(self):
        return {path.name.removeprefix("checked-") for path in self.root.glob("checked-*")}

    def _two_are_stored(self):
        for run_id, (_, names) in self.stored().items():
            if run_id not in self.acknowledged and names >= {"a", "b"}:
                self.acknowledged[run_id] = names
                return True
        return False


@pytest.fixture(scope="module")
def green_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("green"))
    shutil.copy(SUITE, project.root / "struck_eval.py")
    done = project.cli("run", *REPORTS)
    assert done.code == 0, done.output
    return project.root


@pytest.fixture
def scene(green_project, tmp_path, request):
    ignored = shutil.ignore_patterns("checked-*", "__pycache__")
    shutil.copytree(green_project, tmp_path, dirs_exist_ok=True, ignore=ignored)
    with ExitStack() as cleanup:
        yield Scene(tmp_path, request, cleanup)
