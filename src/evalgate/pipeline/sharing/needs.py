"""Finds what a suite needs of its neighbours, so that none of them can change its verdict.

The code is read and not run, so this can miss a worker. A tool call that cannot be tied to a case
is then still held against every case that it may belong to, in whichever suite.
"""

import functools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from evalgate.definitions.replay import is_replay
from evalgate.definitions.suite import graders_of
from evalgate.gate.metrics import LATENCY
from evalgate.graders.base import Grader
from evalgate.graders.output import latency
from evalgate.pipeline.job import Job
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.sharing.memory import Memory
from evalgate.pipeline.sharing.writes import changes_process, changes_self
from evalgate.pipeline.state import Footprint, SharedState, code_of, with_inner
from evalgate.runner.grading import reads_calls
from evalgate.tracing.background import stacks
from evalgate.tracing.background.reach import ANY, tool_packages

# Names by which code starts or feeds a worker that may outlive its case.
_WORKER_NAMES = frozenset({
    "start", "start_new_thread", "fork", "Popen", "create_task", "ensure_future", "submit",
    "run_in_executor", "apply_async", "run_coroutine_threadsafe", "call_soon_threadsafe",
    "create_subprocess_exec", "create_subprocess_shell"
})  # fmt: skip
# Names by which code changes the whole process, as a fixture does.
_PROCESS_NAMES = frozenset({
    "unittest.mock", "mock", "MonkeyPatch", "chdir", "putenv", "unsetenv", "load_dotenv",
    "freeze_time", "tzset", "setlocale", "redirect_stdout", "redirect_stderr"
})  # fmt: skip
# Checks are read in lots, since only so many objects are followed from one set of roots.
_CHECKS_AT_ONCE = 200


class Needs(NamedTuple):
    has_replays: bool
    # Whether a tool may be called by a worker that is tied to no case.
    may_call_untied: bool
    # Whether such a call could leave one of its cases undecided.
    minds_untied: bool
    variant: str | None
    # Whether its code may keep what a variant gives it where another variant's case would find it.
    keeps_state: bool
    # Whether it imports, as it runs, modules that cannot be told beforehand.
    imports_late: bool
    # What its target and its checks change and read. Groups compare these, not `allows`.
    memory: tuple[Memory, ...] = ()

    def allows(self, other: "Needs") -> bool:
        """Whether the two suites can run at the same time."""
        # While a replay runs, workers are refused the real tools that other cases need.
        if self.has_replays != other.has_replays:
            return False
        if self.variant != other.variant and (self.keeps_state or other.keeps_state):
            return False
        return not (
            (self.may_call_untied and other.minds_untied)
            or (other.may_call_untied and self.minds_untied)
        )


class _Code(Footprint):
    """What a target's code, or that of checks, can get at and change."""

    def __init__(self, roots: list[object]) -> None:
        self.changes_process = False
        # The classes, by their qualified names, whose methods change their own object.
        self._changing: set[str] = set()
        super().__init__(roots)
        if self._changing:  # An object that is there before any case runs is every suite's.
            kinds = {base for each in self.objects.values() for base in type(each).__mro__}
            self.changes_process |= any(kind.__qualname__ in self._changing for kind in kinds)
        self.changes_process |= not _PROCESS_NAMES.isdisjoint(self.names)
        self.memory = Memory(self)

    @functools.cached_property
    def state(self) -> SharedState:
        return SharedState(self, ())

    @functools.cached_property
    def data(self) -> set[int]:
        """Identify the collections that closures hold where others like them hold a full one."""
        held = [(name, each) for name, each in self._named if type(each) in (list, dict, set)]
        filled = {name for name, each in held if each}
        return {id(each) for name, each in held if name in filled}

    def _visit(self, found: Any) -> None:
        # `patch` itself, or a function that it decorates.
        if type(found) is FunctionType and found.__globals__.get("__name__") == "unittest.mock":
            self.changes_process = True
        super()._visit(found)

    def _read(self, code: CodeType, namespace: dict[str, Any]) -> None:
        super()._read(code, namespace)
        self.changes_process |= any(map(changes_process, with_inner(code)))
        if "." in code.co_qualname and changes_self(code):
            self._changing.add(code.co_qualname.rpartition(".")[0])


class Survey:
    """Reads suites' code, once for all the suites that have the same."""

    def __init__(self) -> None:
        self._code: dict[frozenset[int], _Code] = {}

    def needs_of(self, job: Job) -> Needs | None:
        """Return None for a suite that must run alone. Its imports must be the active ones."""
        suite = job.suite
        if not isinstance(job, LocalJob):
            return None
        if suite.around_suite or suite.around_case or suite.concurrency:
            return None
        plan = job.plan
        has_replays = any(is_replay(entry.case) for entry in plan.entries)
        # Its real tools would be refused, in a child process, wherever a neighbour mocks them.
        if has_replays and suite.recorded_tool_unmatched_policy == "call":
            return None
        graders = graders_of(plan.entries)
        is_timed = latency in map(type, _with_members(graders))
        if is_timed or any(spec.name == LATENCY for spec in job.result.thresholds):
            return None
        code = self._code_of(code_of(plan.target, plan.runtime))
        functions = _functions(_with_members(graders))
        starts = range(0, len(functions), _CHECKS_AT_ONCE)
        checks = [self._code_of(functions[at : at + _CHECKS_AT_ONCE]) for at in starts]
        if any(each.changes_process or not each.is_whole for each in (code, *checks)):
            return None
        if any("duration_ms" in c.names or code.state.read_in(c, c.data) for c in checks):
            return None
        is_unknown = ANY in code.tools
        has_workers = bool(tool_packages and code.tools) and (
            is_unknown or not _WORKER_NAMES.isdisjoint(code.names) or stacks.has_workers()
        )
        keeps_state = bool(code.assigned) or code.changes_collections or "setattr" in code.names
        return Needs(
            has_replays,
            may_call_untied=has_workers,
            minds_untied=has_replays or reads_calls(tuple(graders)),
            variant=plan.runtime.options.variant,
            keeps_state=keeps_state or is_unknown,
            imports_late=is_unknown or any(ANY in each.tools for each in checks),
            memory=tuple(each.memory for each in (code, *checks)),
        )

    def _code_of(self, roots: list[object]) -> _Code:
        key = frozenset(map(id, roots))
        if key not in self._code:
            self._code[key] = _Code(roots)
        return self._code[key]


def _with_members(graders: Iterable[Grader]) -> Iterator[Grader]:
    for grader in graders:
        yield grader
        yield from _with_members(grader.members)


def _functions(graders: Iterable[Grader]) -> list[Any]:
    """List the user's functions, each once."""
    found = (code.fn for grader in graders if (code := grader.code) and code.fn)
    return [*{id(fn): fn for fn in found}.values()]
