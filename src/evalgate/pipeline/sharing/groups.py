"""Splits an invocation's suites, in their order, into groups that can run at the same time."""

from collections.abc import Iterator, Mapping

from evalgate.definitions.discovery import FoundSuite
from evalgate.definitions.imports import Importer
from evalgate.definitions.search_paths import JointPath
from evalgate.pipeline.job import Job
from evalgate.pipeline.sharing.needs import Needs, Survey


class _Group:
    def __init__(self, job: Job, needs: Needs | None, path: JointPath) -> None:
        self.jobs = [job]
        self.path = path
        self._needs = {needs} if needs else set()

    def add(self, job: Job, needs: Needs, folders: tuple[str, ...]) -> bool:
        """Take the job in, if it can run beside all the others."""
        if not all(map(needs.allows, self._needs)):
            return False
        # A late import must not find, in a neighbour's folder, what its own suite lacks.
        must_be_same = any(each.imports_late for each in (needs, *self._needs))
        if not self.path.join(folders, only_same=must_be_same):
            return False
        self.jobs.append(job)
        self._needs.add(needs)
        return True


def groups_of(jobs: Mapping[FoundSuite, Job], importer: Importer) -> Iterator[list[Job]]:
    """Yield each group with its imports active. Run it before asking for the next."""
    waiting, survey = [*jobs.items()][::-1], Survey()

    def look_at_next() -> tuple[Job, Needs | None, tuple[str, ...]]:
        found, job = waiting[-1]
        folders = importer.search_path(found.path)
        importer.search_in(folders)
        return job, survey.needs_of(job), folders

    while waiting:
        job, needs, folders = look_at_next()
        group = _Group(job, needs, JointPath(folders, importer.library_path()))
        waiting.pop()
        while needs and waiting:
            job, needs, folders = look_at_next()
            if not (needs and group.add(job, needs, folders)):
                break
            waiting.pop()
        importer.search_in(group.path.folders)
        yield group.jobs
