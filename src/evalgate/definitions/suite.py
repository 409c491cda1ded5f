"""Defines a suite: a target, cases and graders, with a canonical definition and its hash."""

import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import FrameType
from typing import Any, Literal, TypeAlias

from evalgate.definitions.case import (
    Case,
    Source,
    caller_source,
    case_content,
    case_from_wire,
    case_to_wire,
)
from evalgate.definitions.fields import inside, is_count, is_number
from evalgate.definitions.filecase import refuse_unasked
from evalgate.definitions.measures import check_measures
from evalgate.definitions.thresholds import ThresholdList, as_thresholds, threshold_to_wire
from evalgate.definitions.turns import refuse_unread_expected, turns_without
from evalgate.definitions.variants import Variant, as_variants, variants_on
from evalgate.graders.base import Grader, snake_case
from evalgate.graders.parse import as_graders
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import (
    JsonObject,
    canonical,
    content_hash,
    copy_json,
    readable,
    sha256,
    utf8_size,
)
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES, MAX_GRADERS, MAX_REPEATS, MIB
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import ThresholdSpec
from evalgate.schema.variants import variant_title
from evalgate.targets.base import Target, TargetName
from evalgate.targets.function import FunctionTarget
from evalgate.targets.tools.mocks import UnmatchedPolicy
from evalgate.tracing.workers import function_name

Fixture: TypeAlias = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
GraderList: TypeAlias = Iterable[Grader | Mapping[str, Any]]
ToolMode: TypeAlias = Literal["next_step", "continue"]

DEFAULT_TIMEOUT = 120
_INPUT_HASH_CHARACTERS = 16
# The settings that are in the wire form, and so in the hash, when they differ from their defaults.
SETTINGS = ("recordedToolMode", "recordedToolUnmatchedPolicy", "minScore", "repeats", "minPasses")


# Never changed, but not frozen: a frozen dataclass takes several times as long to build.
@dataclass(slots=True)
class SuiteCase:
    """A case as its suite runs it: with the suite's graders, then its own, then each turn's."""

    case: Case
    graders: tuple[Grader, ...]
    # Its wire form, or else the case and graders to write that from, which take far less memory.
    definition: JsonObject | tuple[Case, tuple[Grader, ...]]
    fingerprint: str
    # Whether it was added in the store, and runs beside the checkout's own cases.
    added: bool = False
    # Why this stored case cannot run. It is then errored, and its target is not called.
    problem: str | None = None
    # A hash of the case without its graders.
    input_fingerprint: str | None = None
    # The turn of each grader, or None for the whole case. Empty if no turn has a grader.
    grader_turns: tuple[int | None, ...] = ()

    @property
    def wire(self) -> JsonObject:
        """The case as it was defined, whatever has replaced `case` or `graders` since."""
        given = self.definition
        return case_to_wire(*given) if isinstance(given, tuple) else given

    def wire_text(self) -> str:
        """Write `canonical(self.wire)`, with the text of shared graders made only once."""
        if not isinstance(self.definition, tuple):
            return canonical(self.definition)
        case, graders = self.definition
        rest = case_to_wire(case, ())
        del rest["expect"]
        return _with_expect(graders, canonical(rest))

    @property
    def grader_keys(self) -> tuple[str, ...]:
        return _keys_of(self.graders, self.grader_turns)


@functools.lru_cache(maxsize=256)
def _keys_of(graders: tuple[Grader, ...], turns: tuple[int | None, ...]) -> tuple[str, ...]:
    """Cached, so that the many cases with the same graders keep one copy."""
    keys = [grader.wire_hash for grader in graders]
    for index, turn in enumerate(turns):
        keys[index] += f"@{turn}" if turn else ""
    return tuple(keys)


def graders_of(entries: Iterable[SuiteCase]) -> list[Grader]:
    """List each grader of these cases once."""
    shared = dict.fromkeys([entry.graders for entry in entries])
    return [*{id(grader): grader for graders in shared for grader in graders}.values()]


@dataclass(frozen=True, eq=False, repr=False)
class Suite:
    """A target with its cases and graders, as `define_eval` returns it."""

    name: str
    target: Target | TargetName
    entries: tuple[SuiteCase, ...]
    graders: tuple[Grader, ...] = ()
    virtual: bool = False
    recorded_tool_mode: ToolMode = "next_step"
    recorded_tool_unmatched_policy: UnmatchedPolicy = "fail"
    min_score: float = 1.0
    repeats: int = 1
    min_passes: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    concurrency: int | None = None
    around_suite: Callable[[], Fixture] | None = None
    around_case: Callable[[Case], Fixture] | None = None
    source: Source | None = None
    thresholds: tuple[ThresholdSpec, ...] = ()
    variants: tuple[Variant, ...] = ()
    # The one that it is about to run in. It is no part of the definition.
    variant: Variant | None = None

    def __post_init__(self) -> None:
        if not {*map(type, self.entries)} <= {SuiteCase}:
            raise DefinitionError("make a suite with define_eval(name=..., target=..., cases=...)")

    def __repr__(self) -> str:
        return f"Suite({self.name!r}, {len(self.entries)} cases)"

    @property
    def variant_name(self) -> str | None:
        return self.variant.name if self.variant else None

    @property
    def title(self) -> str:
        """As `SuiteResult.title`."""
        return variant_title(self.name, self.variant_name)

    def in_variants(self, models: Sequence[str], asked: Collection[str] = ()) -> list["Suite"]:
        """List the suite in each variant that it has on these models, or else as it is."""
        # A calibration's outputs are data, which no model changes.
        variants = [] if self.calibration else variants_on(self.variants, models, asked)
        return [replace(self, variant=variant) for variant in variants] or [self]

    @property
    def cases(self) -> tuple[Case, ...]:
        return tuple(entry.case for entry in self.entries)

    @property
    def calibration(self) -> bool:
        """Whether it tests a grader against people's labels."""
        return any(grader.kind == "calibration" for grader in self.graders)

    @property
    def definition(self) -> JsonObject:
        """The wire definition."""
        wire: JsonObject = copy_json(self._hashed_form())
        return wire | {"virtual": True} if self.virtual else wire

    @functools.cached_property
    def content_hash(self) -> str:
        return sha256(self._hashed_text())

    def stored_hash(self) -> str:
        """Give the hash of `stored_form`, mostly without building that."""
        text = self._hashed_text()
        return sha256(text) if mask(text) == text else self.stored_form()[1]

    def stored_form(self) -> tuple[JsonObject, str]:
        """Return the definition with its secrets masked, and the hash of that."""
        wire = self._hashed_form()
        text = canonical(wire)
        if mask(text) == text:
            return wire, sha256(text)
        masked = mask_json(wire)
        return masked, content_hash(masked)

    def _hashed_text(self) -> str:
        """Write `canonical(self._hashed_form())`, in which "cases" sorts first."""
        cases = ",".join([entry.wire_text() for entry in self.entries])
        return canonical(self._with_cases([])).replace("[]", f"[{cases}]", 1)

    def _hashed_form(self) -> JsonObject:
        return self._with_cases([entry.wire for entry in self.entries])

    def _with_cases(self, cases: list[JsonObject]) -> JsonObject:
        wire: JsonObject = {
            "name": self.name,
            "target": {self.target.type: self.target.name},
            "cases": cases,
        }
        if self.graders:
            wire["graders"] = [grader.wire for grader in self.graders]
        if self.thresholds:
            wire["thresholds"] = [*map(threshold_to_wire, self.thresholds)]
        if self.variants:
            wire["variants"] = {variant.name: variant.wire for variant in self.variants}
        for key in SETTINGS:
            name = snake_case(key)
            if (value := getattr(self, name)) != getattr(Suite, name):
                wire[key] = value
        return wire


@dataclass(frozen=True)
class Definition:
    """A call of `define_eval`, placed in the module whose import led to it."""

    suite: Suite
    source: Source
    # The call into another file that made the suite, and perhaps others with it.
    helper_call: FrameType | None

    @classmethod
    def here(cls, suite: Suite) -> "Definition":
        frames = [sys._getframe(2)]
        while frames[-1].f_code.co_name != "<module>" and (caller := frames[-1].f_back):
            frames.append(caller)
        file = frames[-1].f_code.co_filename
        at = next(i for i, frame in enumerate(frames) if frame.f_code.co_filename == file)
        return cls(suite, Source(file, frames[at].f_lineno), frames[at - 1] if at else None)


_tracked: ContextVar[list[Definition] | None] = ContextVar("evalgate_defined", default=None)


@contextmanager
def track_definitions() -> Iterator[list[Definition]]:
    """Collect `define_eval` calls, so discovery can report a suite that no variable keeps."""
    defined: list[Definition] = []
    token = _tracked.set(defined)
    try:
        yield defined
    finally:
        _tracked.reset(token)


def forget_definition(suite: Suite) -> None:
    """Stop tracking a suite that discovery is not meant to find."""
    if defined := _tracked.get():
        defined[:] = [each for each in defined if each.suite is not suite]


def define_eval(
    *,
    target: Target | Callable[..., Any] | Mapping[str, str] | None = None,
    cases: Iterable[Case | Mapping[str, Any]] = (),
    name: str | None = None,
    graders: GraderList = (),
    thresholds: ThresholdList = (),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    virtual: bool = False,
    recorded_tool_mode: ToolMode = "next_step",
    recorded_tool_unmatched_policy: UnmatchedPolicy = "fail",
    min_score: float = 1.0,
    repeats: int = 1,
    min_passes: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    concurrency: int | None = None,
    around_suite: Callable[[], Fixture] | None = None,
    around_case: Callable[[Case], Fixture] | None = None,
    **unknown: object,
) -> Suite:
    """Validates a suite and returns it. Nothing is run or stored."""
    refuse_unknown_keys(unknown, define_eval.__kwdefaults__ or ())
    if name is not None and (not isinstance(name, str) or not name.strip()):
        raise DefinitionError(f"a suite's name must be text; got {name!r}", path="name")
    resolved = _target(target, name)
    name = name or f"{resolved.type}:{resolved.name}"
    with inside("", f"suite {shorten(name)!r}"):
        _require(isinstance(virtual, bool), "virtual", "True or False", virtual)
        for key, choice, choices in (
            ("recordedToolMode", recorded_tool_mode, ("next_step", "continue")),
            (
                "recordedToolUnmatchedPolicy",
                recorded_tool_unmatched_policy,
                ("fail", "stub", "call"),
            ),
        ):
            _require(choice in choices, key, " or ".join(map(readable, choices)), choice)
        _require(is_number(min_score) and 0 <= min_score <= 1, "minScore", "0 to 1", min_score)
        _require(is_count(repeats), "repeats", "1 or more, or nothing would be checked", repeats)
        _require(repeats <= MAX_REPEATS, "repeats", f"within the limit of {MAX_REPEATS:,}", repeats)
        reachable = min_passes is None or (is_count(min_passes) and min_passes <= repeats)
        _require(reachable, "minPasses", f"from 1 to repeats, which is {repeats}", min_passes)
        _require(is_number(timeout) and timeout > 0, "timeout", "seconds above 0", timeout)
        _require(
            concurrency is None or is_count(concurrency), "concurrency", "1 or more", concurrency
        )
        for key, fixture in (("aroundSuite", around_suite), ("aroundCase", around_case)):
            uncalled = fixture is None or (callable(fixture) and not hasattr(fixture, "gen"))
            _require(uncalled, key, "an uncalled function that returns a context manager", fixture)
        shared = as_graders(graders, "graders")
        specs, declared = as_thresholds(thresholds), as_variants(variants)
        entries = _entries(cases, shared)
        # Here as well as in the plan: a suite that is saved first forgets where its cases are from.
        if isinstance(resolved, Target):
            for entry in entries:
                refuse_unasked(entry.case, resolved)
    suite = Suite(
        name=name,
        target=resolved,
        entries=entries,
        graders=shared,
        virtual=virtual,
        recorded_tool_mode=recorded_tool_mode,
        recorded_tool_unmatched_policy=recorded_tool_unmatched_policy,
        min_score=float(min_score),
        repeats=repeats,
        min_passes=None if min_passes == repeats else min_passes,
        timeout=timeout,
        concurrency=concurrency,
        around_suite=around_suite,
        around_case=around_case,
        source=caller_source(),
        thresholds=specs,
        variants=declared,
    )
    with inside("", f"suite {shorten(name)!r}"):
        check_measures(suite)
    if (defined := _tracked.get()) is not None:
        defined.append(Definition.here(suite))
    return suite


def _require(holds: bool, key: str, wanted: str, given: object) -> None:
    if not holds:
        argument = snake_case(key)
        raise DefinitionError(f"{argument} must be {wanted}; got {shorten(repr(given))}", path=key)


def _target(target: object, suite_name: str | None) -> Target | TargetName:
    if isinstance(target, Target):
        return target
    if isinstance(target, Mapping):
        with inside("target", "target"):
            refuse_unknown_keys(target, ("flow", "agent"))
        named = [(kind, name) for kind, name in target.items() if name is not None]
        if len(named) == 1 and isinstance(named[0][1], str) and named[0][1].strip():
            return TargetName(*named[0])
    elif callable(target):
        if name := function_name(target) or suite_name:
            return FunctionTarget(target, name)
        raise DefinitionError('a lambda has no name, so its suite needs one: add name="..."')
    raise DefinitionError(
        "target must be a function (uncalled), a flow, an agent, or one name such as "
        f'{{"flow": "triage"}}; got {shorten(repr(target))}',
        path="target",
    )


def _entries(cases: object, shared: tuple[Grader, ...]) -> tuple[SuiteCase, ...]:
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        raise DefinitionError(
            "cases must be a list of Case(...), or load_cases(path) for a file", path="cases"
        )
    entries: dict[str, SuiteCase] = {}
    for index, given in enumerate(cases):
        if index == MAX_CASES:
            raise DefinitionError(
                f"it is past the limit of {MAX_CASES:,} cases; split it", path="cases"
            )
        try:
            entry = suite_case(given, shared)
            if entries.setdefault(entry.case.name, entry) is not entry:
                raise DefinitionError(
                    f"two cases are named {shorten(entry.case.name)!r}; rename one", path="name"
                )
        except DefinitionError as error:
            source = given.source if isinstance(given, Case) else None
            in_case_file = source and not source.file.endswith((".py", ">"))
            place = f"{source.file}:{source.line}" if source and in_case_file else f"cases[{index}]"
            raise error.within(place, f"cases[{index}]") from None
    if not entries:
        raise DefinitionError("it has no cases, so nothing would be checked", path="cases")
    return tuple(entries.values())


def suite_case(
    given: object, shared: tuple[Grader, ...], *, allow_ungraded: bool = False
) -> SuiteCase:
    """Validate a case with its suite's graders, and compute its wire form and fingerprint."""
    if isinstance(given, Case):
        case = given
    elif isinstance(given, Mapping):
        case = case_from_wire(given)
    else:
        hint = "; unpack a list with *" if isinstance(given, list) else ""
        raise DefinitionError(f"a case is a Case or a dict, not a {type(given).__name__}{hint}")
    graders = own = shared + case.expect
    turns: tuple[int | None, ...] = ()
    if case.turns and (numbers := [n for n, t in enumerate(case.turns, 1) for _ in t.expect]):
        graders += tuple(grader for turn in case.turns for grader in turn.expect)
        turns = (*[None] * len(own), *numbers)
    try:
        if not graders and not allow_ungraded:
            raise DefinitionError(
                "it has no grader, so nothing would be checked. "
                "Add expect=[...] to it or graders=[...] to the suite.",
                path="expect",
            )
        if len(graders) > MAX_GRADERS:
            raise DefinitionError(f"it is past the limit of {MAX_GRADERS} graders", path="expect")
        if case.turns:
            refuse_unread_expected(case.turns, own, case.expected)
        for grader in own:
            grader.check_case(case.expected)
        content = case_content(case)
        ungraded = canonical(_ungraded(content) if case.turns else content)
        text = _with_expect(own, canonical(content) if turns else ungraded)
        if len(text) > MAX_CASE_BYTES:
            content["expect"] = [grader.wire for grader in own]
            if utf8_size(readable(content)) > MAX_CASE_BYTES:
                raise DefinitionError(f"it is past the limit of {MAX_CASE_BYTES // MIB} MiB")
    except DefinitionError as error:
        raise error.within(f"case {shorten(case.name)!r}") from None
    of_input = sha256(ungraded)[:_INPUT_HASH_CHARACTERS]
    return SuiteCase(
        case, graders, (case, own), sha256(text), input_fingerprint=of_input, grader_turns=turns
    )


def _with_expect(graders: tuple[Grader, ...], rest: str) -> str:
    """Add `expect`, which sorts first, to a case's canonical form. So each part is encoded once."""
    return f'{{"expect":[{_wire_texts(graders)}],{rest[1:]}'


@functools.lru_cache(maxsize=256)
def _wire_texts(graders: tuple[Grader, ...]) -> str:
    return ",".join([grader.wire_text for grader in graders])


def input_fingerprint(wire: JsonObject) -> str:
    """Hash a case's wire form without its graders, as `SuiteCase.input_fingerprint` is."""
    return content_hash(_ungraded(wire))[:_INPUT_HASH_CHARACTERS]


def _ungraded(wire: JsonObject) -> JsonObject:
    content = wire.copy()
    for key in ("name", "expect", "tags", "knownFailure"):
        content.pop(key, None)
    if turns := (content.get("input") or {}).get("turns"):
        content["input"] = content["input"] | {"turns": turns_without(turns, "expect")}
    return content
