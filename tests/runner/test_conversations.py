"""A conversation is one run, whose turns are each graded alone."""

import asyncio
import json
import queue
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from typing import NamedTuple

import openai
import pytest
from support.provider import Fail, Say, verdict

from evalgate import (
    Case,
    Turn,
    Unavailable,
    called_tool,
    check,
    contains,
    define_eval,
    judge,
    latency,
    matches_expected,
    max_tokens,
    mean,
    metric,
    no_error,
    not_called_tool,
    not_contains,
    record_context,
    record_messages,
    record_usage,
    tool,
    used_no_tools,
)
from evalgate.definitions.catalog import Catalog
from evalgate.gate.cases import decide_case
from evalgate.gate.metrics import runs_of
from evalgate.gate.policy import Policy
from evalgate.runner.grading import grade
from evalgate.runner.session import Session
from evalgate.runner.suite import SuiteRunner
from evalgate.schema.codec import encode, restore
from evalgate.schema.results import RunResult


@tool
def refund_order(order: int = 1) -> str:
    return "real"


class Played(NamedTuple):
    verdict: object
    run: object
    entry: object

    @property
    def status(self):
        return self.verdict.status

    @property
    def attempt(self):
        return self.verdict.result.attempts[0]

    @property
    def said(self):
        """Each outcome's turn, and whether it passed, or None if it could not tell."""
        return [(o.turn, None if o.crashed else o.passed) for o in self.attempt.outcomes]

    @property
    def calls(self):
        numbers = range(1, len(self.run.turns) + 1)
        return [[call.args for call in self.run.for_turn(n).tool_calls] for n in numbers]


def play_all(target, cases, **settings):
    suite = define_eval(name="chat", target=target, cases=cases, **settings)
    session, runs = Session(), {}

    async def keep(graded):
        runs[graded.case_index] = graded.run

    async def run():
        try:
            plan = session.plan(suite, suite.entries, Catalog())
            return await SuiteRunner(plan, on_graded=keep).run()
        finally:
            await session.close()

    return [
        Played(decide_case(case, Policy(), suite.repeats), runs[index], suite.entries[index])
        for index, case in enumerate(asyncio.run(run()).cases)
    ]


def play(target, *turns, expect=None, case=None, **settings):
    expect = [no_error()] if expect is None else expect
    return play_all(target, [Case("a", turns=turns, expect=expect, **case or {})], **settings)[0]


def on(message, *graders, **rest):
    return Turn(message, expect=graders, **rest)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def asks(order, id="1"):
    call = {"id": id, "function": {"name": "refund_order", "arguments": {"order": order}}}
    return {"role": "assistant", "tool_calls": [call]}


@pytest.fixture
def client(provider, monkeypatch):
    for name, value in provider.env("openai").items():
        monkeypatch.setenv(name, value)
    with openai.OpenAI(max_retries=0) as made:
        yield made


def test_a_function_gets_what_its_parameters_name():
    got = []

    def app(messages, message, session_id: uuid.UUID, count: int, **rest):
        got.append((message, messages.copy(), count, rest))
        messages.clear()
        return {"heard": message} if message == "Hi" else "Bye"

    seeded = [user("Before"), assistant("Yes")]
    case = {"variables": {"count": "3", "other": 1}, "messages": seeded}
    played = play(app, "Hi", "Go", case=case)

    reply = assistant(played.run.turns[0].reply)
    assert json.loads(reply["content"]) == {"heard": "Hi"}
    assert got == [
        ("Hi", [*seeded, user("Hi")], 3, {"other": 1}),
        ("Go", [*seeded, user("Hi"), reply, user("Go")], 3, {"other": 1}),
    ]
    assert played.run.transcript == [user("Hi"), reply, user("Go"), assistant("Bye")]
    assert (played.status, played.run.output, played.attempt.dialogue) == ("passed", "Bye", ())


def test_each_repeat_has_one_session_and_enters_the_fixture_once():
    sessions, entered = {}, []

    async def app(message, session_id):
        sessions.setdefault(session_id, []).append(message)
        await asyncio.sleep(0)
        yield "so far: "
        yield "".join(sessions[session_id])

    @contextmanager
    def fixture(case):
        entered.append(case.name)
        yield

    own = check(lambda run: run.text.endswith("".join(sessions[run.session_id])))
    cases = [Case(word, turns=list(word), expect=[contains(word), own]) for word in ("abc", "xy")]
    played = play_all(app, cases, repeats=3, around_case=fixture, concurrency=6)

    assert [each.status for each in played] == ["passed", "passed"]
    assert sorted(map("".join, sessions.values())) == ["abc"] * 3 + ["xy"] * 3
    assert sorted(entered) == ["abc"] * 3 + ["xy"] * 3
    assert len({session[:8] for session in sessions}) == 6


def test_a_turns_graders_see_that_turn_alone_also_once_it_is_stored():
    def app(message):
        record_usage("m", len(message), 0)
        record_context([{"id": message}])
        return refund_order(2) if message == "yes" else "I promise"

    def has_only(text):
        return check(lambda run: (run.context_ids, run.messages) == ([text], [user(text)]))

    shared = not_called_tool("refund_order")
    played = play(
        app,
        on("refund", shared, matches_expected(), has_only("refund"), expected="I promise"),
        on("yes", shared, max_tokens(3), not_contains("promise"), has_only("yes")),
        expect=[matches_expected(), not_contains("promise"), max_tokens(8)],
        case={"expected": "real"},
    )

    assert played.said == [
        *[(None, True), (None, False), (None, False)],
        *[(1, True)] * 3,
        *[(2, False), (2, True), (2, True), (2, True)],
    ]
    outcomes = played.attempt.outcomes
    assert [outcome.grader_index for outcome in outcomes] == list(range(10))
    assert "that of turn 1 does" in outcomes[1].reasoning
    assert played.run.context_ids == ["refund", "yes"]
    assert [(e.turn, e.message, e.reply, e.calls) for e in played.attempt.dialogue] == [
        (1, "refund", "I promise", ()),
        (2, "yes", "real", ("refund_order(order=2)",)),
    ]
    stored = restore(RunResult, encode(played.attempt.with_detail(played.run))).to_run()
    entry = played.entry
    assert asyncio.run(grade(stored, entry.graders, 60, entry.grader_turns)) == outcomes


@pytest.mark.parametrize(
    ("raised", "first", "status", "said"),
    [
        (ValueError, "one", "errored", [(None, False), (1, True), (2, False), (3, False)]),
        (Unavailable, "one", "undecided", [(1, True)]),
        (Unavailable, "other", "failed", [(1, False)]),
    ],
)
def test_a_fault_in_turn_two_keeps_turn_one_and_passes_no_later_turn(raised, first, status, said):
    heard = []

    def app(message):
        heard.append(message)
        if message == "two":
            raise raised("down")
        return message

    absent = not_contains("secret")
    played = play(app, on("one", contains(first)), on("two", absent), on("three", absent))

    assert (played.status, played.said, heard) == (status, said, ["one", "two"])
    assert [exchange.reply for exchange in played.attempt.dialogue] == ["one", None]


def test_an_outage_that_one_turn_hides_is_not_made_up_for_by_the_next(provider, client):
    provider.script(["Hello", Fail(503), "Fine"])

    def app(messages):
        with suppress(openai.APIError):
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            return reply.choices[0].message.content
        return "Sorry"

    played = play(app, on("a", contains("Hello")), on("b", contains("Fine")), "c")
    assert (played.status, played.said, len(provider.calls)) == ("undecided", [(1, True)], 2)


@pytest.mark.slow
def test_the_turns_share_the_timeout_and_latency_is_each_turns():
    async def app(message):
        await asyncio.sleep(float(message))
        return message

    timed = play(app, on("0.7", latency(650)), on("0", latency(650)), expect=[latency(650)])
    assert timed.said == [(None, False), (1, False), (2, True)]
    assert timed.run.duration_ms == sum(turn.duration_ms for turn in timed.run.turns)

    endless = play(app, *["0.05"] * 1000, timeout=0.3)
    assert endless.run.error.startswith("timed out after 0.3 s")
    assert len(endless.run.turns) <= 6


def test_a_turn_that_other_cases_held_up_is_timed_alone():
    async def app(message):
        if message == "block":
            time.sleep(0.7)
        await asyncio.sleep(0.01)
        return message

    cases = [
        Case("held up", turns=[on("quick", latency(650)), on("quick", latency(650))]),
        Case("blocks", turns=[on("block", latency(650)), on("quick", latency(650))]),
    ]
    held_up, blocks = play_all(app, cases)
    assert (held_up.said, blocks.said) == ([(1, True), (2, True)], [(1, False), (2, True)])


def test_mocks_are_served_in_order_across_turns():
    mocks = [{"toolName": "refund_order", "output": word} for word in ("first", "second")]
    played = play(
        lambda message: refund_order(),
        *(on("a", contains("first")), on("b", contains("second")), "c"),
        case={"tool_mocks": mocks},
        recorded_tool_mode="continue",
    )
    assert played.said == [(None, False), (1, True), (2, True)]
    assert "used up its 2 mocks" in played.run.error


def test_a_judge_reads_each_observed_turn_once_and_a_turns_judge_only_its_own(provider, client):
    def answer(call):
        if call.is_judge:
            return verdict("pass")
        last = call.body["messages"][-1]["content"]
        return Say(f"reply-{last[-1]}", calls=[("refund_order", {"order": 7})] * (last == "ask-2"))

    def app(messages):
        said = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        for call in said.choices[0].message.tool_calls or ():
            refund_order(**json.loads(call.function.arguments))
        return said.choices[0].message.content

    provider.script(answer)
    played = play(app, "ask-1", on("ask-2", judge("Of a turn")), "ask-3", expect=[judge("Of all")])

    assert (played.status, played.calls) == ("passed", [[], [{"order": 7}], []])
    texts = [f"{role}-{number}" for number in "123" for role in ("ask", "reply")]
    assert [turn["content"] for turn in played.run.transcript] == texts
    whole, one = (
        next(call.text for call in provider.calls if criteria in call.text)
        for criteria in ("Of all", "Of a turn")
    )
    assert [whole.count(text) for text in texts] == [1] * 6
    assert '"refund_order" in turn 2' in whole
    assert [one.count(text) for text in texts] == [0, 0, 1, 1, 0, 0]


def own_part(message):
    return [user(message), asks(1), assistant("Done")]


REPORTS = {
    "the whole history": lambda parts: [each for part in parts for each in part],
    "the last two turns": lambda parts: [each for part in parts[-2:] for each in part],
    "this turn": lambda parts: parts[-1],
    "the replies of this turn": lambda parts: parts[-1][1:],
    "a prompt that changes": lambda parts: [
        {"role": "system", "content": f"Turn {len(parts)}"},
        *(each for part in parts for each in part),
    ],
    "a template": lambda parts: [
        each for part in parts for each in (user(f"Q: {part[0]['content']}"), *part[1:])
    ],
    "rewritten questions": lambda parts: [each for p in parts for each in (user("?"), *p[1:])],
    "everything at the end": lambda parts: [e for part in parts for e in part if len(parts) == 3],
}


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("turns", [("a", "b", "c"), ("yes", "yes", "yes")])
def test_recorded_calls_count_once_in_their_own_turn(report, turns):
    parts = []

    def app(message):
        parts.append(own_part(message))
        if recorded := REPORTS[report](parts):
            record_messages(recorded)
            record_messages(recorded)
        return "Done"

    played = play(app, *turns)
    assert (played.status, played.calls) == ("passed", [[{"order": 1}]] * 3)


def test_a_turn_that_the_app_did_not_record_has_no_trace():
    def app(message):
        if message == "recorded":
            record_messages([])
        return "ok"

    played = play(app, on("forgotten", used_no_tools()), on("recorded", used_no_tools()))
    assert played.said == [(None, True), (1, False), (2, True)]
    assert "has no trace" in played.attempt.outcomes[1].reasoning


def test_a_turns_check_finds_the_state_that_its_turn_left():
    basket, looks = [], []

    def app(message):
        basket.append(message)
        return refund_order(len(basket))

    def holds(*items):
        def look(run):
            looks.append(refund_order(0))
            return basket == [*items] and run.tool_calls[-1].args == {"order": len(items)}

        return check(look)

    played = play(
        app,
        *(on("a", holds("a")), on("b", holds("a")), on("c", holds("a", "b", "c"))),
        expect=[holds("a", "b", "c"), called_tool("refund_order", times=3)],
        case={"tool_mocks": [{"toolName": "refund_order", "output": "mocked"}] * 3},
        recorded_tool_mode="continue",
    )
    assert played.said == [(None, True), (None, True), (1, True), (2, False), (3, True)]
    assert looks == ["real"] * 4


def test_an_outage_before_any_tool_call_is_no_miss_of_an_earlier_turn():
    def app(message):
        if message == "yes":
            raise Unavailable("down")
        return "Sure?"

    played = play(app, on("refund", not_called_tool("refund_order"), contains("Sure")), "yes")
    assert (played.status, played.said) == ("undecided", [(1, None), (1, True)])


@pytest.mark.slow
def test_the_replies_share_the_limit_of_an_output():
    played = play(lambda message: "x" * 4 * 2**20, *"abcd")
    assert (played.status, len(played.run.turns)) == ("errored", 3)
    assert "past the limit of 10 MiB" in played.run.error


def test_a_call_that_waits_for_approval_belongs_to_the_turn_that_runs_it():
    history = [user("refund"), asks(5)]

    def app(message):
        if message == "yes":
            history.append({"role": "tool", "tool_call_id": "1", "content": refund_order(5)})
        record_messages(history)
        return "ok"

    waits = on("refund", check(lambda run: not run.tool_calls))
    played = play(app, waits, "yes", expect=[called_tool("refund_order", times=1)])
    assert (played.status, played.calls) == ("passed", [[], [{"order": 5}]])


def test_work_that_a_turn_hands_over_is_that_turns():
    jobs = queue.Queue()

    def serve():
        while (order := jobs.get()) is not None:
            refund_order(order)
            jobs.task_done()

    def slowly():
        time.sleep(0.05)
        refund_order(1)

    def app(message):
        if message == "thread":
            threading.Thread(target=serve, daemon=True).start()
            threading.Thread(target=slowly).start()
        elif message == "queue":
            jobs.put(2)
        return "ok"

    try:
        played = play(app, "thread", "nothing", "queue", "nothing")
    finally:
        jobs.put(None)
    assert played.calls == [[{"order": 1}], [], [{"order": 2}], []]


@pytest.mark.slow
def test_a_call_that_outlives_its_turn_lets_no_turn_pass_on_its_absence():
    go, tasks = asyncio.Event(), []

    async def later():
        await go.wait()
        refund_order()

    async def app(message):
        if message == "start":
            tasks.append(asyncio.create_task(later()))
        elif message == "go":
            go.set()
            await tasks[0]
        return "ok"

    turns = (on(message, used_no_tools()) for message in ("before", "start", "go", "after"))
    played = play(app, *turns, expect=[called_tool("refund_order", times=1)], timeout=1)

    assert played.said == [(None, True), (1, True), (2, None), (3, None), (4, True)]
    assert played.status == "undecided"
    assert "during turn 3 by work that turn 2" in played.attempt.outcomes[2].reasoning
    assert len(played.attempt.dialogue) == 4


def test_a_cases_value_of_a_metric_is_the_mean_of_its_turns():
    def share(run):
        return float(run.text)

    cases = [
        Case(name, turns=[on(text, metric("share", share)) for text in texts])
        for name, texts in {"whole": ("1", "0", "0.5"), "crashes": ("1", "x")}.items()
    ]
    played = play_all(lambda message: message, cases, thresholds=[mean("share").at_least(0.4)])
    assert [(list(r.values), r.missing) for r in (runs_of(p.verdict, "share") for p in played)] == [
        ([0.5], 0),
        ([], 1),
    ]


def test_a_long_conversation_is_excerpted_around_what_missed():
    turns = [on(str(n), contains("never")) if n == 50 else f"{n} " * 1000 for n in range(1, 201)]
    dialogue = play(lambda message: message, *turns).attempt.dialogue
    assert [e.turn for e in dialogue] == [1, *range(41, 51), *range(192, 201)]
    assert len(dialogue[0].message) < 600


SDK_APP = """
    import json, openai
    client = openai.OpenAI()
    @tool
    def look_up(session: str): return "found"
    def app(messages, session_id):
        asked = [{"role": "system", "content": f"Session {session_id}"}, *messages]
        said = client.chat.completions.create(
            model="gpt-4o-mini", messages=asked, user=session_id.replace("-", "")
        )
        return said.choices[0].message.content
    own = check(lambda run: run.session_id in run.text)
    turns = [Turn("quick", expect=[own]), Turn("slow", expect=[latency(900).soft()]), "quick"]
    suite = define_eval(target=app, repeats=2, concurrency=1, cases=[Case("a", turns=turns)])
"""


@pytest.mark.slow
def test_a_conversation_is_recorded_replayed_and_budgeted(project, provider):
    def answer(call):
        first, *_, last = (message["content"] for message in call.body["messages"])
        return Say(first, delay=1.0 * (last == "slow"))

    provider.script(answer)
    project.suite(SDK_APP)
    env = provider.env("openai")
    recorded = project.gate("--record", "tape", env=env)
    assert (recorded.code, len(provider.calls)) == (0, 6), recorded.output
    assert len({call.body["user"] for call in provider.calls}) == 2

    replayed = project.gate("--replay", "tape", "--strict", env=env)
    assert (replayed.code, len(provider.calls)) == (1, 6), replayed.output
    assert [outcome["passed"] for outcome in replayed.cases["a"]["outcomes"]] == [True, False]

    spent = project.gate("--max-cost", "0.000001", env=env)
    assert (spent.code, len(provider.calls)) == (3, 7), spent.output
