"""Splits an invocation's suites, in their order, into groups that can run at the same time."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from evalgate.definitions.discovery import FoundSuite
from evalgate.definitions.imports import Importer
from evalgate.definitions.search_paths import JointPath
from evalgate.pipeline.job import Job
from evalgate.pipeline.sharing.memory import Change, Memory, Reads
from evalgate.pipeline.sharing.needs import Needs, Survey


class _Group:
    def __init__(self, job: Job, needs: Needs, path: JointPath) -> None:
        self.jobs = [job]
        self.path = path
        self._needs: set[Needs] = set()
        self._changes: set[Change] = set()
        self._reads = Reads()
        # What these read is worked out only once a neighbour changes something.
        self._unread: set[Memory] = set()
        self._note(needs)

    def add(self, job: Job, needs: Needs, folders: tuple[str, ...]) -> bool:
        """Take the job in, if it can run beside all the others."""
        if not all(map(needs.allows, self._needs)) or self._shares_state_with(needs):
            return False
        # A late import must not find, in a neighbour's folder, what its own suite lacks.
        must_be_same = any(each.imports_late for each in (needs, *self._needs))
        if not self.path.join(folders, only_same=must_be_same):
            return False
        self.jobs.append(job)
        self._note(needs)
        return True

    def _note(self, needs: Needs) -> None:
        self._needs.add(needs._replace(memory=()))
        self._unread.update(needs.memory)
        self._changes.update(change for memory in needs.memory for change in memory.changes)

    def _shares_state_with(self, needs: Needs) -> bool:
        """Whether the suite changes what one of the group reads, or the other way round."""
        changes = [change for memory in needs.memory for change in memory.changes]
        while changes and self._unread:
            self._reads.add(self._unread.pop().reads)
        return self._reads.sees(changes) or (
            bool(self._changes) and any(each.reads.sees(self._changes) for each in needs.memory)
        )


def groups_of(jobs: Mapping[FoundSuite, Job], importer: Importer) -> Iterator[list[Job]]:
    """Yield each group with its imports active. Run it before asking for the next."""
    waiting, survey = [*jobs.items()][::-1], Survey()
    search_paths: dict[Path, tuple[str, ...]] = {}

    def look_at_next() -> tuple[Job, Needs | None, tuple[str, ...]]:
        found, job = waiting[-1]
        if (folders := search_paths.get(found.path.parent)) is None:
            folders = search_paths[found.path.parent] = importer.search_path(found.path)
        importer.search_in(folders)
        return job, survey.needs_of(job), folders

    while waiting:
        job, needs, folders = look_at_next()
        waiting.pop()
        if needs is None:
            yield [job]
            continue
        group = _Group(job, needs, JointPath(folders, importer.library_path()))
        while waiting:
            job, needs, folders = look_at_next()
            if not (needs and group.add(job, needs, folders)):
                break
            waiting.pop()
        importer.search_in(group.path.folders)
        yield group.jobs
