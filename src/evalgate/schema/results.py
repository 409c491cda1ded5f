"""The record of graded runs, which the verdict, the store, HTTP and the reports all read."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

from evalgate.schema.call_path import MAX_CALLS, call_path
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ExitCode
from evalgate.schema.fields import (
    LOCAL,
    OR_NULL,
    REQUIRED,
    WHEN_SET,
    Amount,
    Check,
    Count,
    Default,
    Id,
    Key,
    Limits,
    Milliseconds,
    Number,
    Object,
    ReadAs,
    RequestLimits,
    Text,
    Value,
)
from evalgate.schema.jsonvalue import Json, JsonObject, parse_json
from evalgate.schema.limits import MAX_GRADERS, MAX_REPEATS, MAX_TURNS
from evalgate.schema.run import Expected, Run, Spend, Step, ToolCall, TurnRecord, Usage, new_run_id
from evalgate.schema.scores import Assertion, Score
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten_middle
from evalgate.schema.thresholds import Range, ThresholdSpec, ThresholdStatus
from evalgate.schema.thresholds import Severity as Severity
from evalgate.schema.variants import variant_title

if TYPE_CHECKING:
    from evalgate.schema.shards import Split

Status: TypeAlias = Literal["passed", "failed", "errored", "undecided"]
SuiteStatus: TypeAlias = Literal["passed", "failed", "undecided"]
TargetType: TypeAlias = Literal["flow", "agent"]
EnsureResult: TypeAlias = Literal["created", "updated", "unchanged"]
TurnNumber: TypeAlias = Annotated[int, Limits(ge=1, le=2 * MAX_TURNS)]
JudgeVerdict: TypeAlias = Literal["pass", "fail", "insufficient_evidence"]
Repeats: TypeAlias = Annotated[int, Limits(ge=1, le=MAX_REPEATS)]

# The fields that say where a suite run came from, by their keys in JSON.
PROVENANCE = {name: name for name in ("label", "commit", "branch", "model", "invocation")}
PROVENANCE |= {"regradeOf": "regrade_of", "variant": "variant"}
_SCORES: dict[JudgeVerdict | None, int] = {"pass": 5, "fail": 1}
_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
_EXCERPT_CHARACTERS = 500
REASON_CHARACTERS = 2000
_EXCERPT_TURNS = 20
_EXCERPT_CALLS = 10
_YEAR_9000 = 221_845_392_000


@dataclass(frozen=True, slots=True)
class Evidence:
    """A `message` or `tool_call` that a judge cited, and what that index points to."""

    kind: Annotated[str, ReadAs(Literal["message", "tool_call"])]
    index: Count
    description: Text = ""


@dataclass(slots=True)
class Outcome:
    """One grader's result for one run. A grader that `crashed` neither passed nor missed."""

    # Failed assertions are numbered on from the case's graders.
    grader_index: Annotated[int, Limits(ge=0), RequestLimits(lt=2 * MAX_GRADERS)]
    kind: Text
    # The grader as it would be typed, such as `contains("refund")`.
    label: Annotated[Text, Default(str)]
    severity: Annotated[Severity, OR_NULL]
    passed: bool
    reasoning: Text = ""
    crashed: bool = False
    # The next three are a judge's.
    verdict: JudgeVerdict | None = None
    evidence: Sequence[Evidence] = ()
    model: Text | None = None
    # A judge's or a check's model calls, including the replies that could not be used.
    usage: Sequence[Usage] = ()
    # The score as it arrived in JSON. Read `score`.
    sent_score: Annotated[Count | Amount | None, Key("score")] = field(default=None, compare=False)
    # Whether it arrived with no severity, and so takes its grader's.
    inherits_severity: Annotated[bool, LOCAL] = field(default=False, compare=False)
    # Why a check crashed, for the audit.
    met_an_outage: Annotated[bool, LOCAL] = False
    # A metric's name and what it measured: a number, or for `label` the predicted class.
    # One that crashed or was not graded keeps its name, and has no value.
    name: Text | None = None
    value: Number | Text | None = None
    # Identifies a judge's criteria, where its label cuts them short.
    criteria_hash: Text | None = None
    # The turn that it grades, from 1. None is the whole run.
    turn: TurnNumber | None = None

    def __post_init__(self) -> None:
        self.label = self.label or self.kind

    def checked(self) -> Self:
        self.inherits_severity, self.severity = not self.severity, self.severity or "gate"
        return self

    @property
    def score(self) -> float | None:
        return _SCORES.get(self.verdict) if self.sent_score is None else self.sent_score

    @property
    def abstained(self) -> bool:
        """Whether a judge could not tell. One that broke has that verdict too, but crashed."""
        return self.verdict == "insufficient_evidence" and not self.crashed


@dataclass(slots=True)
class RunInput:
    variables: Object = field(default_factory=dict)
    messages: list[Object] = field(default_factory=list)


@dataclass(slots=True)
class NextStepCall:
    name: Text
    input: Value = None


@dataclass(slots=True)
class RunDetail:
    """The large part of a run's record. It shares the run's values, and is masked when written."""

    app: Text | None = None
    input: RunInput = field(default_factory=RunInput)
    # `Expected.to_wire()`.
    expected: Object | None = None
    output: Annotated[Text, Default(str)] = ""
    output_is_json: bool = False
    context: list[Text] = field(default_factory=list)
    has_trace: bool = False
    steps: list[Step] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    next_step_tool_calls: list[NextStepCall] | None = None
    usage: list[Usage] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    transcript: list[Object] = field(default_factory=list)
    assertions: list[Assertion] = field(default_factory=list)
    missed_calls: dict[Text, Text] = field(default_factory=dict)
    context_ids: list[Text] | None = None
    prompts: list[Object] = field(default_factory=list)
    # How many of the first `usage` are the fixtures', which no grader sees.
    fixture_calls: Count = 0
    # The type in the output that its JSON does not bring back, if there is one.
    output_type: Text | None = None
    turns: list[TurnRecord] = field(default_factory=list)
    session_id: Text | None = None
    simulator_usage: list[Usage] = field(default_factory=list)
    unknown: dict[Text, Text] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> Self:
        asked = run.next_step_calls
        return cls(
            app=run.app,
            input=RunInput(run.variables, run.messages),
            expected=run.expectation.to_wire() if run.expectation else None,
            output=run.text,
            output_is_json=not isinstance(run.output, str),
            context=run.context,
            has_trace=run.has_trace,
            steps=run.steps,
            tool_calls=run.tool_calls,
            next_step_tool_calls=None
            if asked is None
            else [NextStepCall(c.name, c.args) for c in asked],
            usage=run.usage,
            scores=run.scores,
            transcript=run.transcript,
            assertions=run.assertions,
            missed_calls=run.missed_calls,
            context_ids=run.context_ids,
            prompts=run.prompts,
            fixture_calls=0 if run.target_calls is None else len(run.usage) - run.target_calls,
            output_type=_foreign_type(
                [run.output, *(turn.output for turn in run.turns)] if run.turns else run.output
            ),
            turns=run.turns,
            session_id=run.session_id,
            simulator_usage=run.simulator_usage,
            unknown=run.unknown,
        )

    @property
    def returned(self) -> Json:
        """What the target returned, or its text if that is no JSON, as when masking broke it."""
        try:
            return parse_json(self.output) if self.output_is_json else self.output
        except ValueError:
            return self.output


def _foreign_type(output: object) -> str | None:
    """Name the first type that is none of JSON's own. Every kind of set is "set"."""
    if type(output) is str:
        return None
    waiting: list[Any] = [output]
    seen = set()
    while waiting:
        kind = type(value := waiting.pop())
        if kind is not dict and kind is not list:
            if kind not in _JSON_SCALARS:
                return "set" if isinstance(value, Set) else kind.__name__
        elif id(value) not in seen:
            seen.add(id(value))
            if kind is dict and not {*map(type, value)} <= {str}:
                return "dict whose keys are not text"
            waiting += value.values() if kind is dict else value
    return None


@dataclass(slots=True)
class Exchange:
    """One turn of a conversation, masked and shortened for a report."""

    turn: TurnNumber
    message: Text
    # None for the turn in which the run's error or outage happened.
    reply: Text | None = None
    simulated: bool = False
    # An outline of its tool calls.
    calls: Annotated[tuple[Text, ...], RequestLimits(max_length=MAX_CALLS + 1)] = ()


def _dialogue(run: Run, missed: Iterable[int]) -> list[Exchange]:
    """Excerpt a conversation: its first and last turn, those that missed, and what led to them."""
    ends = [*sorted({number for number in missed if number <= len(run.turns)}), len(run.turns)]
    leading = (end - back for back in range(_EXCERPT_TURNS) for end in ends if end > back)
    chosen = [*dict.fromkeys([1, len(run.turns), *leading])][:_EXCERPT_TURNS]
    excerpt = []
    for number in sorted(chosen):
        turn = run.turns[number - 1]
        message, reply = (
            shorten_middle(t, _EXCERPT_CHARACTERS) for t in (turn.message, turn.reply)
        )
        calls = call_path(run.for_turn(number).tool_calls, _EXCERPT_CALLS)
        excerpt.append(
            Exchange(number, message, reply if turn.finished else None, turn.simulated, calls)
        )
    return excerpt


def _one_for_each_grader(outcomes: list[Outcome]) -> list[Outcome]:
    if len({outcome.grader_index for outcome in outcomes}) < len(outcomes):
        raise ValueError("two outcomes have one graderIndex")
    return outcomes


@dataclass(slots=True)
class RunResult:
    """One graded run of a case. `error` and `undecided` mean what they do on `Run`.

    All but `detail` is masked, and small enough to keep for every case.
    """

    # In JSON, the detail's keys stand beside these.
    INLINE: ClassVar[type] = RunDetail

    outcomes: Annotated[list[Outcome], Check(_one_for_each_grader)] = field(default_factory=list)
    output_excerpt: Text = ""
    error: Text | None = None
    undecided: Text | None = None
    traceback: Text = ""
    printed: Text = ""
    duration_ms: Milliseconds = 0.0
    model: Text | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    judge_tokens: Count | None = None
    judge_cost_usd: Amount | None = None
    id: Annotated[str, RequestLimits(pattern=r"^run_[0-9a-f]{25}$"), Default(new_run_id)] = ""
    case: Annotated[Text, REQUIRED] = ""
    repeat: Count = 0
    started_at: Annotated[float, Limits(ge=0, le=_YEAR_9000), Default(time.time)] = 0.0
    # Model calls, the judges' too, that were served from a recording.
    replayed_calls: Count = 0
    # The numeric and boolean scores that the run made of itself, by name.
    values: dict[Text, Number] = field(default_factory=dict)
    # An outline of its tool calls, with those that it asked for next.
    path: Annotated[tuple[Text, ...], RequestLimits(max_length=MAX_CALLS + 1)] = ()
    # Whether it was run again to confirm a miss. Its `repeat` follows the planned ones.
    rerun: bool = False
    # Whether it is a stored run, graded again. What its target used was spent then, and not now.
    regraded: bool = False
    simulator_model: Text | None = None
    simulator_tokens: Count | None = None
    simulator_cost_usd: Amount | None = None
    # An excerpt of a conversation, kept only if something in it missed.
    dialogue: Annotated[Sequence[Exchange], RequestLimits(max_length=_EXCERPT_TURNS)] = ()
    detail: Annotated[RunDetail | None, LOCAL] = None
    # The detail's JSON cut to size, for as long as the HTML report's budget lasts.
    html_detail: Annotated[JsonObject | None, LOCAL] = None

    @classmethod
    def of(cls, run: Run, outcomes: list[Outcome], repeat: int = 0) -> Self:
        """The record of a graded run, without its detail."""
        result = cls(
            outcomes,
            shorten_middle(run.text, _EXCERPT_CHARACTERS),
            run.error and shorten_middle(run.error, REASON_CHARACTERS),
            run.undecided and shorten_middle(run.undecided, REASON_CHARACTERS),
            run.traceback,
            run.printed,
            run.duration_ms,
            id=run.id,
            case=mask(run.case_name),
            repeat=repeat,
            started_at=run.started_at,
        )
        if run.usage:
            result.count_usage(run)
        if run.tool_calls or run.next_step_calls:
            result.path = call_path([*run.tool_calls, *(run.next_step_calls or ())])
        if run.scores:
            result.values = _own_values(run.scores, run.turns)
        for outcome in outcomes:
            if outcome.usage:
                judged = [usage for each in outcomes for usage in each.usage]
                result.judge_tokens, result.judge_cost_usd = Spend.total(judged)
                break
        if run.simulator_usage:
            result.simulator_model = mask(run.simulator_usage[-1].model)
            result.simulator_tokens, result.simulator_cost_usd = Spend.total(run.simulator_usage)
        if run.turns:
            result.keep_dialogue(run)
        return result

    @property
    def is_abridged(self) -> bool:
        """Whether the excerpt may leave out part of the output, or with no output of the error."""
        if self.output_excerpt:
            return len(self.output_excerpt) > _EXCERPT_CHARACTERS
        return len(self.error or "") > REASON_CHARACTERS

    def keep_dialogue(self, run: Run) -> None:
        """Keep an excerpt of the run's turns, unless it passed with no warning."""
        missed = [o for o in self.outcomes if o.crashed or o.abstained or not o.passed]
        if missed or self.error or self.undecided:
            self.dialogue = tuple(_dialogue(run, (o.turn for o in missed if o.turn)))

    def count_usage(self, run: Run) -> None:
        if run.usage and (model := run.model) is not None:
            self.model = mask(model)
            self.tokens, self.cost_usd = Spend.total(run.usage)

    def with_detail(self, run: Run) -> Self:
        """A copy with the run's detail, to store or send. This record stays small."""
        copy = type(self)(*_every_field(self))
        copy.detail = RunDetail.of(run)
        return copy

    def to_run(self) -> Run:
        """The run as graders saw it. Without a detail, its output is the excerpt."""
        detail = self.detail or RunDetail(output=self.output_excerpt)
        asked, expected = detail.next_step_tool_calls, detail.expected
        return Run(
            id=self.id,
            case_name=self.case,
            error=self.error,
            undecided=self.undecided,
            traceback=self.traceback,
            printed=self.printed,
            started_at=self.started_at,
            duration_ms=self.duration_ms,
            app=detail.app,
            variables=detail.input.variables,
            messages=detail.input.messages,
            expectation=None if expected is None else Expected.from_wire(expected),
            output=detail.returned,
            text=detail.output,
            context=detail.context,
            has_trace=detail.has_trace,
            steps=detail.steps,
            tool_calls=detail.tool_calls,
            next_step_calls=None if asked is None else [ToolCall(c.name, c.input) for c in asked],
            usage=detail.usage,
            scores=detail.scores,
            transcript=detail.transcript,
            assertions=detail.assertions,
            missed_calls=detail.missed_calls,
            context_ids=detail.context_ids,
            prompts=detail.prompts,
            target_calls=len(detail.usage) - detail.fixture_calls if detail.fixture_calls else None,
            turns=detail.turns,
            session_id=detail.session_id,
            simulator_usage=detail.simulator_usage,
            unknown=detail.unknown,
        )

    @classmethod
    def from_fields(cls, **values: Any) -> Self:
        """Builds a record from JSON's flat fields. One with an output has a detail."""
        if _DETAIL_FIELDS.isdisjoint(values):
            return cls(**values)
        detail = {name: values.pop(name) for name in _DETAIL_FIELDS.intersection(values)}
        return cls(**values, detail=RunDetail(**detail) if "output" in detail else None)

    def checked(self) -> Self:
        if self.detail and not self.output_excerpt:
            self.output_excerpt = shorten_middle(self.detail.output, _EXCERPT_CHARACTERS)
        if self.detail and not self.values:
            self.values = _own_values(self.detail.scores, self.detail.turns)
        if self.detail and not self.path:
            asked = [ToolCall(c.name, c.input) for c in self.detail.next_step_tool_calls or ()]
            self.path = call_path([*self.detail.tool_calls, *asked])
        return self


def commonest_model(results: Iterable[RunResult]) -> str | None:
    """Name the model that most of these runs ended on."""
    counts = Counter(result.model for result in results if result.model)
    return max(sorted(counts), key=counts.__getitem__, default=None)


def _own_values(scores: list[Score], turns: Sequence[TurnRecord] = ()) -> dict[str, float]:
    """The values of a run's scores of itself. The last of a name counts, as for `scored`.

    In a conversation that goes for each turn, and the turns' values are averaged.
    """
    if any(turn.scores for turn in turns):
        listed: dict[str, list[float]] = {}
        for turn in turns:
            own_scores = [scores[at] for at in turn.scores if at < len(scores)]
            for name, value in _own_values(own_scores).items():
                listed.setdefault(name, []).append(value)
        return {name: sum(values) / len(values) for name, values in listed.items()}
    own = {mask(score.name): score.value for score in scores if score.run_id is None}
    return {name: value for name, value in own.items() if value is not None}


_DETAIL_FIELDS = frozenset(each.name for each in fields(RunDetail))
# Several times quicker than `dataclasses.replace`.
_every_field = attrgetter(*(each.name for each in fields(RunResult)))


@dataclass(slots=True)
class CaseResult:
    """A selected case. With no attempt it never finished, and is undecided."""

    name: str
    fingerprint: str
    tags: tuple[str, ...] = ()
    # Where the case is written, relative to the working folder.
    file: str | None = None
    line: Count | None = None
    attempts: list[RunResult] = field(default_factory=list)
    # Whether it was added in the store. Such a case can make a verdict stricter, never laxer.
    added: bool = False
    # The class that its `label` grader expects, if it has one.
    expected_label: Text | None = None
    # The names of its metrics, so that it counts towards them even if it errors or never runs.
    measures: Annotated[tuple[Text, ...], WHEN_SET] = ()
    # A hash of the case without its graders, and one of each grader. Older records have neither.
    input_fingerprint: Text | None = None
    grader_keys: Annotated[tuple[str, ...], WHEN_SET] = ()
    # Why it is expected to miss.
    known_failure: Text | None = None
    # The runs that confirm a miss. They count in spend, and in no score, threshold or other test.
    reruns: Annotated[list[RunResult], WHEN_SET] = field(default_factory=list)

    @property
    def runs(self) -> list[RunResult]:
        """Every run that was paid for."""
        return self.attempts + self.reruns if self.reruns else self.attempts


@dataclass(frozen=True, slots=True)
class StoredVerdict:
    """What a suite run was decided as when it closed. It stands, even if the rules have changed."""

    status: SuiteStatus
    case_statuses: list[Status]
    # As `Policy.why_verdicts`.
    why_verdicts: str | None
    # Each threshold's value, status, whether it blocked, and reason.
    thresholds: Sequence[tuple[float | None, ThresholdStatus, bool, str]] = ()


@dataclass(slots=True)
class SuiteResult:
    name: str
    target_type: TargetType
    cases: list[CaseResult]
    file: str | None = None
    min_score: Annotated[float, Limits(ge=0, le=1)] = 1.0
    suite_id: str | None = None
    run_id: str | None = None
    ensure: EnsureResult | None = None
    drift: list[JsonObject] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    repeats: Repeats = 1
    # None means all of them.
    min_passes: Repeats | None = None
    stored_verdict: Annotated[StoredVerdict | None, LOCAL] = None
    thresholds: Annotated[list[ThresholdSpec], WHEN_SET] = field(default_factory=list)
    # Whether it tests a grader against people's labels.
    calibration: Annotated[bool, WHEN_SET] = False
    # The possible values of each numeric metric, by name.
    ranges: Annotated[dict[Text, Range], WHEN_SET] = field(default_factory=dict)
    # What the run was named, and the code and the model that it ran on.
    label: Text | None = None
    commit: Text | None = None
    branch: Text | None = None
    model: Text | None = None
    # An id that the suite runs of one command share, and the suite run that this one regrades.
    invocation: str | None = None
    regrade_of: str | None = None
    # One that the suite declares, a model of a repeated --model, or both.
    variant: Text | None = None
    # Whether `compare` named the variant, which --variant would not know.
    variant_is_alias: Annotated[bool, LOCAL] = False

    @property
    def title(self) -> str:
        """The name and the variant, which tell it from every other suite run of an invocation."""
        return variant_title(self.name, self.variant)

    @property
    def provenance(self) -> dict[str, str]:
        """Those of the fields in `PROVENANCE` that are set, masked."""
        return {
            key: mask(value) for key, name in PROVENANCE.items() if (value := getattr(self, name))
        }

    @property
    def replayed_calls(self) -> int:
        return sum([run.replayed_calls for case in self.cases for run in case.runs])


@dataclass(slots=True)
class Problem:
    """Something wrong with the invocation rather than with a case."""

    message: str
    file: str | None = None
    exit_code: ExitCode = ExitCode.MISCONFIGURED


@dataclass(frozen=True, slots=True)
class Shard:
    """One share of a run's cases: the `index`th of `count`, from 1."""

    index: Annotated[int, Limits(ge=1)]
    count: Annotated[int, Limits(ge=1)]
    # A hash of the whole selection and its policy, which the shards of one run share.
    selection: Id


@dataclass(slots=True)
class Results:
    """All that one invocation found."""

    suites: list[SuiteResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # INTERRUPTED or TERMINATED, when a signal cut the invocation short.
    interrupted: ExitCode | None = None
    # Whether filters cover a case, given its suite, its name and its tags. None covers all.
    selected: Callable[[SuiteResult, str, Sequence[str]], bool] | None = None
    duration_ms: float = 0.0
    shard: Shard | None = None
    # The run that the shard is part of, while the shard is being run.
    split: "Split | None" = None
