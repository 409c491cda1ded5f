"""Suites share `--concurrency`, unless one could change another's verdict.

Overlap is shown by cases that wait for each other, and its absence by the order of their events.
"""

import signal
import textwrap
import time

import pytest
from support.provider import MODELS, Say

pytestmark = pytest.mark.slow

STAGE = """
import asyncio, os
from evalgate import Case, contains, define_eval

LOG = os.path.abspath("events.log")

def note(event):
    with open(LOG, "a") as log:
        print(event, file=log)

def seen():
    with open(LOG) as log:
        return log.read().splitlines()

async def until(event, count=1):
    while sum(each.startswith(event) for each in seen()) < count:
        await asyncio.sleep(0.005)

async def visit(who):
    note(f"in {who}")
    await asyncio.sleep(0.1)
    note(f"out {who}")
    return "ok"

async def meet(who, count=2):
    note(f"in {who}")
    await until("in", count)
    note(f"out {who}")
    return "ok"

def suite(name, target=visit, cases=1, graders=(contains("ok"),), case={}, **options):
    cases = [Case(f"{name}{n}", variables={"who": name}, **case) for n in range(cases)]
    return define_eval(name=name, target=target, cases=cases, graders=graders, **options)
"""


@pytest.fixture
def stage(project):
    project.write("stage.py", STAGE)
    project.write("events.log", "")
    project.env["EVALGATE_TIMEOUT"] = "30"
    return project


def write(project, text, name="smoke_eval.py"):
    project.suite("from stage import *\n" + textwrap.dedent(text), name)


def events(project):
    return (project.root / "events.log").read_text().splitlines()


def most_at_once(project):
    count = most = 0
    for event in events(project):
        count += 1 if event.startswith("in") else -1
        most = max(most, count)
    return most


def in_turn(*names):
    return [f"{event} {name}" for name in names for event in ("in", "out")]


@pytest.mark.parametrize("way", ["virtual", "stored", "url"])
def test_suites_fill_the_concurrency_and_never_pass_it(stage, serve, way):
    write(
        stage,
        """
        async def five(who): return await meet(who, 5)
        suites = [suite(name, five, cases=2, repeats=2) for name in "abcdef"]
        """,
    )
    if way == "url":
        server = serve()
        stage.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    done = stage.gate("--concurrency", 5, stored=way != "virtual")
    assert done.code == 0, done.output
    assert (most_at_once(stage), len(events(stage))) == (5, 48)
    for suite in done.report["suites"] if way != "virtual" else ():
        assert f"PASS {suite['name']}  2/2" in stage.cli("show", suite["runId"]).stdout


def test_reports_keep_their_order_and_each_case_its_output(stage):
    write(
        stage,
        """
        async def last_to_end(who):
            print("said by", who)
            await until("out", 2)
            return "no"
        async def quick(who):
            print("said by", who)
            return await visit(who) and "no"
        suites = [suite("a", last_to_end), suite("b", quick), suite("c", quick)]
        """,
    )
    done = stage.gate()
    ran = [line for line in done.stdout.splitlines() if " ran " in line]
    assert ran == ["[1/3] ran a", "[2/3] ran b", "[3/3] ran c"]
    assert [suite["name"] for suite in done.report["suites"]] == [*"abc"]
    for name, suite in zip("abc", done.junit.iter("testsuite"), strict=True):
        said = "".join(suite.itertext())
        assert [each for each in "abc" if f"said by {each}" in said] == [name]


ALONE = {
    "around_suite": "b = suite('b', around_suite=contextlib.nullcontext)",
    "around_case": "b = suite('b', around_case=contextlib.nullcontext)",
    "concurrency": "b = suite('b', concurrency=4)",
    "latency": "b = suite('b', graders=[latency(60_000)])",
    "latency threshold": "b = suite('b', thresholds=[mean('latency_ms').at_most(60_000)])",
    "timed by a check": "b = suite('b', graders=[check(lambda run: run.duration_ms > 0)])",
    "replay": """
        @tool
        def stock(): ...
        mocks = {"tool_mocks": [{"toolName": "stock", "output": 1}]}
        b = suite("b", case=mocks, recorded_tool_mode="continue")
    """,
    "patch": """
        async def patched(who):
            with patch("os.getlogin"):
                return await visit(who)
        b = suite("b", patched)
    """,
    "patch as a decorator": """
        @patch("os.getlogin", lambda: "me")
        async def patched(who): return await visit(who)
        b = suite("b", patched)
    """,
    "environment": """
        async def in_mode(who):
            os.environ["MODE"] = who
            return await visit(who)
        b = suite("b", in_mode)
    """,
    "redirected output": """
        async def quiet(who):
            with contextlib.redirect_stdout(None):
                return await visit(who)
        b = suite("b", quiet)
    """,
    "check of shared state": """
        outbox = []
        b = suite("b", graders=[check(lambda run: not outbox)])
    """,
}


@pytest.mark.parametrize("middle", ALONE.values(), ids=ALONE)
def test_a_suite_runs_alone_and_those_after_it_share_again(stage, middle):
    write(
        stage,
        "import contextlib\nfrom unittest.mock import patch\n"
        f"a = suite('a')\n{textwrap.dedent(middle)}\n"
        "async def pair(who): return await meet(who, 4)\n"
        "c, d = suite('c', pair), suite('d', pair)",
    )
    done = stage.gate()
    assert done.code == 0, done.output
    assert events(stage)[:4] == in_turn("a", "b")


CONFIG = """
MODE, FLAGS, client, calls, cache = None, {}, None, 0, {}
class settings: mode = None

class Bot:
    def __init__(self): self.client, self.calls = None, 0
    def configure(self, mode): self.mode = mode
    def connect(self):
        if self.client is None:
            self.client = object()
        self.calls += 1

class Draft:
    def fill(self, text): self.text = text

bot = Bot()

def set_mode(mode):
    global MODE
    MODE = mode

def ask(who):
    global client, calls
    if client is None:
        client = object()
    calls += 1
    bot.connect()
    Draft().fill(who)
    cache[who] = reply = {}
    reply["mode"] = os.environ.get("MODE", "update") + os.environ["PATH"] + str(settings.mode)
"""
WRITES = [
    "os.environ[f'MODE_{who.upper()}'] = who",
    "os.environ.setdefault('MODE', who)",
    "os.environ |= {'MODE': who}",
    "env = os.environ; env[who] = who",
    "config.set_mode(who)",
    "config.bot.configure(who)",
    "config.ask = lambda who: None",
    "config.settings.mode = who",
    "config.FLAGS['mode'] = who",
    "setattr(config, 'MODE', who)",
    "from config import settings; settings.mode = who",
]


@pytest.mark.parametrize("change", WRITES)
def test_a_target_that_changes_what_all_suites_see_runs_alone(stage, change):
    stage.write("config.py", "import os" + CONFIG)
    write(
        stage,
        f"""
        import config
        async def changing(who):
            {change}
            return await visit(who)
        a, b, c = suite("a"), suite("b", changing), suite("c")
        """,
    )
    done = stage.gate()
    assert (done.code, events(stage)) == (0, in_turn(*"abc")), done.output


def test_a_counter_a_cache_and_a_lazy_client_keep_no_suites_apart(stage):
    stage.write("config.py", "import os" + CONFIG)
    write(
        stage,
        """
        import config
        async def asking(who): return config.ask(who) or await meet(who)
        a, b = suite("a", asking), suite("b", asking)
        """,
    )
    done = stage.gate()
    assert done.code == 0, done.output


APP = """
import collections, dataclasses, functools, heapq, threading, types

CART, STOCK, SESSIONS, log, cache = ["tea"], {"tea": [1]}, {}, [], {}
JOBS, REPLIES, calls, mode, later = collections.deque("ab"), iter("abcd"), 0, "a", None
PROMPTS, START = {"a": "Be brief."}, [{"role": "system"}]
space, push = types.SimpleNamespace(items=[1]), CART.append
READY = threading.Event()

def keeper():
    user, settings = None, {"user": None}
    def log_in(who):
        nonlocal user
        user = who
    def choose(who): settings["user"] = who
    return log_in, choose, lambda: (user, settings)
log_in, choose, whoami = keeper()

def add(items, item): items.append(item)
def cart(): return CART
def remember(who, said=[]):
    said.append(who)
    return len(said)
def count():
    global calls
    calls += 1
def switch(who):
    global mode
    if mode:
        mode = who
def lazy():
    global later
    if later is None:
        later = []
    return later
@functools.cache
def memoized(): return []
def look_up(who):
    if who not in cache:
        cache[who] = who.upper()
    return cache[who]

class Chat:
    everyone = []
    def __init__(self, history=None): self.history = history or []
    def say(self, text):
        self.history.append(text)
        return len(self.history)
    def join(self, who): self.everyone.append(who)
chat, other_chat = Chat(), Chat()

@dataclasses.dataclass(slots=True)
class Basket:
    things: list
    size: int = 0
    def fill(self, thing):
        self.things.append(thing)
        self.size += 1
        return self.size
basket = Basket([])
"""
# What one suite's target does, and what another's does.
SHARED = [
    ("CART.append(who)", "len(CART)"),
    ("CART.clear()", "CART[:1]"),
    ("CART.pop()", "cart()"),
    ("del CART[:]", "len(CART)"),
    ("items = CART; items += [who]", "len(CART)"),
    ("items = CART; items += who.split()", "len(CART)"),
    ("stock = STOCK; stock |= {who: 1}", "len(STOCK)"),
    ("globals()['mode'] = who", "mode.upper()"),
    ("vars(space)[who] = 1", "space.items"),
    ("space.__dict__.update(more=1)", "space.items"),
    ("getattr(space, 'items').append(who)", "len(space.items)"),
    ("READY.set()", "READY.is_set()"),
    ("from app import CART as mine; mine.append(who)", "import app; len(app.CART)"),
    ("add(CART, who)", "len(CART)"),
    ("cart().append(who)", "len(CART)"),
    ("push(who)", "len(CART)"),
    ("heapq.heappush(CART, who)", "len(CART)"),
    ("STOCK['tea'].pop()", "len(STOCK['tea'])"),
    ("STOCK[who] = 1", "STOCK.get(who)"),
    ("SESSIONS.setdefault('id', []).append(who)", "SESSIONS.get('id')"),
    ("JOBS.popleft()", "JOBS.popleft()"),
    ("next(REPLIES)", "next(REPLIES)"),
    ("log_in(who)", "whoami()"),
    ("choose(who)", "whoami()"),
    ("remember(who)", "remember(who)"),
    ("count()", "import app; app.calls"),
    ("switch(who)", "import app; app.mode"),
    ("lazy().append(who)", "len(lazy())"),
    ("memoized().append(who)", "len(memoized())"),
    ("space.items.append(who)", "len(space.items)"),
    ("chat.say(who)", "chat.say(who)"),
    ("Chat(CART).say(who)", "len(CART)"),
    ("Chat().join(who)", "len(Chat.everyone)"),
    ("Basket(CART).things.append(who)", "len(CART)"),
    ("basket.things.append(who)", "len(basket.things)"),
]
INDEPENDENT = [
    ("log.append(who); count()",) * 2,
    ("look_up(who)",) * 2,
    ("said = [*START]; said.append(who); text = PROMPTS['a']; text += who",) * 2,
    ("said = START[:]; add(said, who); Chat().say(who); Basket([]).fill(who)",) * 2,
    ("chat.say(who)", "other_chat.say(who)"),
    ("key = 'a'; text = PROMPTS[key]; text += who",) * 2,
    ("CART.append(who); len(CART)", "len(STOCK)"),
    ("keeper()[0](who)", "keeper()[2]()"),
]


def write_pair(stage, first, second, wait):
    stage.write("app.py", APP)
    write(
        stage,
        f"""
        from app import *
        async def one(who):
            {first}
            return await {wait}(who)
        async def other(who):
            {second}
            return await {wait}(who)
        a, b = suite("a", one), suite("b", other)
        """,
    )


@pytest.mark.parametrize(("first", "second"), [*SHARED, SHARED[0][::-1]])
def test_suites_take_turns_when_one_changes_what_the_other_reads(stage, first, second):
    write_pair(stage, first, second, "visit")
    done = stage.gate()
    assert (done.code, events(stage)) == (0, in_turn(*"ab")), done.output


@pytest.mark.parametrize(("first", "second"), INDEPENDENT)
def test_state_that_no_neighbour_reads_keeps_no_suites_apart(stage, first, second):
    write_pair(stage, first, second, "meet")
    done = stage.gate("--timeout", 5)
    assert done.code == 0, done.output


@pytest.mark.parametrize("outbox", ["[]", "['hello']"])
def test_every_closure_of_a_check_is_read(stage, outbox):
    write(
        stage,
        f"""
        outbox = {outbox}
        def lacks(items): return check(lambda run: "b" not in items)
        async def sending(who):
            outbox.append(who)
            return await visit(who)
        a = suite("a", graders=[lacks(["x"]), lacks(outbox), lacks(["y"])])
        b = suite("b", sending)
        """,
    )
    done = stage.gate()
    assert (done.code, events(stage)) == (0, in_turn(*"ab")), done.output


def test_closures_that_hold_what_is_expected_keep_no_suites_apart(stage):
    write(
        stage,
        """
        def lacks(words): return check(lambda run: run.text not in words)
        a, b = (suite(n, meet, graders=[lacks(["no"]), lacks([])]) for n in "ab")
        """,
    )
    done = stage.gate("--timeout", 5)
    assert done.code == 0, done.output


def test_at_a_concurrency_of_one_suites_take_turns(stage):
    write(stage, "suites = [suite(name) for name in 'abc']")
    assert stage.gate("--concurrency", 1).code == 0
    assert events(stage) == in_turn(*"abc")


def test_suites_of_several_folders_share(stage):
    for name in "ab":
        stage.write(f"{name}/{name}_words.py", "WORD = 'ok'")
        stage.write(f"{name}/data/cases.txt", "")
        text = f"""
            import {name}_words
            async def target(who):
                await meet(who)
                import {name}_words
                return {name}_words.WORD
            it = suite("{name}", target)
        """
        write(stage, text, f"{name}/{name}_eval.py")
    done = stage.gate()
    assert done.code == 0, done.output


@pytest.mark.parametrize(
    ("files", "module", "statuses"),
    [
        ({"a/helpers.py": "a", "b/helpers.py": "b"}, "helpers", ["passed", "passed"]),
        ({"a/helpers.py": "a", "helpers.py": "b"}, "helpers", ["passed", "passed"]),
        ({"a/parts/helpers.py": "a", "b/parts/helpers.py": "b"}, "parts.helpers", ["passed"] * 2),
        ({"a/colorsys.py": "a"}, "colorsys", ["passed", "failed"]),
        ({"a/helpers.py": "a"}, "helpers", ["passed", "errored"]),
    ],
    ids=["siblings", "root", "namespace", "library", "missing"],
)
def test_no_suite_imports_a_neighbours_module(stage, files, module, statuses):
    for path, owner in files.items():
        stage.write(path, f"OWNER = {owner!r}")
    for name in "ab":
        text = f"""
            {f"import {module}" if name == "a" or len(files) > 1 else ""}
            async def target(who):
                await visit(who)
                import {module}
                return vars({module}).get("OWNER", "nobody")
            it = suite("{name}", target, graders=[equals("{name}")])
        """
        write(stage, text, f"{name}/{name}_eval.py")
    done = stage.gate()
    assert [*done.statuses.values()] == statuses, done.output
    assert events(stage) == in_turn(*"ab")
    assert module != "colorsys" or "nobody" in done.output


def test_tool_calls_and_mocks_stay_with_their_suite(stage):
    write(
        stage,
        """
        @tool
        def refund(who): raise AssertionError("the real tool ran")

        async def desk(who):
            await meet(who, 3)
            if who == "c": return record_messages([]) or "c"
            return await asyncio.to_thread(refund, who)

        def replay(name, *graders):
            mocks = {"tool_mocks": [{"toolName": "refund", "output": name}]}
            options = {"case": mocks, "recorded_tool_mode": "continue"}
            return suite(name, desk, graders=[equals(name), *graders], **options)

        suites = [replay(n, called_tool("refund", args={"who": n}, times=1)) for n in "ab"]
        suites.append(replay("c", used_no_tools()))
        """,
    )
    done = stage.gate()
    assert done.code == 0, done.output


WORKER = """
import queue, threading

@tool
def refund(): ...

jobs, begun = queue.SimpleQueue(), []

def serve():
    while True:
        done = jobs.get()
        refund()
        done.set()

def begin():
    if not begun:
        begun.append(threading.Thread(target=serve, daemon=True))
        begun[0].{start}()

async def by_worker(who):
    {first}
    done = threading.Event()
    jobs.put(done)
    await asyncio.to_thread(done.wait)
    return await visit(who)
"""


@pytest.mark.parametrize("when", ["on import", "on first use"])
def test_a_neighbours_worker_leaves_a_sound_suite_green(stage, when):
    app = WORKER.format(start="start", first="begin()" if when == "on first use" else "")
    app += "begin()\n" * (when == "on import")
    suites = """
        async def sound(who):
            record_messages([])
            return await visit(who)
        a, b = suite("a", sound, graders=[used_no_tools()]), suite("b", by_worker)
    """
    write(stage, app + textwrap.dedent(suites))
    done = stage.gate()
    assert done.code == 0, done.output
    assert events(stage) == in_turn(*"ab")


def test_a_call_of_an_unforeseen_worker_is_held_against_every_suite(stage):
    app = WORKER.format(start="__getattribute__('start')", first="await until('in'); begin()")
    suites = """
        async def bystander(who):
            record_messages([])
            note("in")
            await until("out")
            return "ok"
        a = suite("a", bystander, graders=[not_called_tool("refund")])
        b = suite("b", by_worker, graders=[not_called_tool("refund")])
    """
    write(stage, app + textwrap.dedent(suites))
    done = stage.gate()
    assert done.statuses == {"a0": "undecided", "b0": "undecided"}, done.output


def test_spend_and_recordings_stay_with_their_suite(stage, provider):
    """The first suite ends while the second is between its repeats."""
    provider.script(lambda call: Say("ok", input_tokens=100 if "I am a" in call.text else 7))
    write(
        stage,
        f"""
        @flow("asker")
        async def asker(ctx, who):
            await meet(who)
            if who == "b":
                await until("asked a")
                await asyncio.sleep(0.1)
            model = {MODELS["openai"]!r}
            reply = await ctx.step.ai.generate("ask", model=model, prompt="I am " + who)
            note("asked " + who)
            return reply.text
        a, b = suite("a", asker), suite("b", asker, repeats=3)
        """,
    )
    stage.env |= provider.env("openai")
    for flag in ("--record", "--replay"):
        stage.write("events.log", "")
        done = stage.gate(flag, "tapes")
        assert (done.code, len(provider.calls)) == (0, 4), done.output
        assert flag == "--replay" or [s["tokens"] for s in done.report["suites"]] == [105, 36]


def test_an_abort_stops_later_suites_and_lets_earlier_ones_finish(stage, provider):
    write(
        stage,
        f"""
        async def patient(who):
            await until("stopped")
            return "ok"

        @flow("asker")
        async def asker(ctx, who):
            await until("in c")
            await ctx.step.ai.generate("ask", model={MODELS["openai"]!r}, prompt="Hello")

        async def endless(who):
            note("in " + who)
            try:
                await until("never")
            finally:
                note("stopped")

        a, b = suite("a", patient), suite("b", asker)
        c, d = suite("c", endless, cases=5), suite("d", endless)
        """,
    )
    (stage.root / "tapes").mkdir()
    done = stage.gate("--replay", "tapes", "--concurrency", 3, env=provider.env("openai"))
    assert done.code == 2, done.output
    assert "replay miss" in done.output
    assert done.statuses["a0"] == "passed"
    assert events(stage) == ["in c", "stopped"]


def test_an_interrupted_run_is_stored_and_resumed(stage):
    write(
        stage,
        """
        async def held(who):
            note("in " + who)
            await until("go")
            return "ok"
        suites = [suite("a", held), suite("b"), suite("c", held)]
        """,
    )
    process, limit = stage.start("run"), time.monotonic() + 60
    while "PASS" not in stage.cli("history", "b").stdout.upper() or "in c" not in events(stage):
        assert process.poll() is None
        assert time.monotonic() < limit
    process.send_signal(signal.SIGINT)
    stopped = stage.finish(process)
    assert (stopped.code, "Traceback" in stopped.output) == (130, False), stopped.output
    assert "running" not in stage.cli("history").stdout
    stage.write("events.log", "go\n")
    done = stage.cli("run", "--resume")
    assert done.code == 0, done.output
    assert sorted(events(stage)) == ["go", "in a", "in c"]


TWO_MODELS = ("--model", MODELS["openai"], "--model", MODELS["anthropic"])


def test_variants_share_and_each_has_its_own_model(stage):
    write(
        stage,
        """
        async def target(who):
            before = current_model()
            return await meet(who) and f"{before} {current_model()}"
        own = check(lambda run: run.text.split() == [current_model()] * 2)
        a = suite("a", target, graders=[own])
        """,
    )
    done = stage.gate(*TWO_MODELS)
    assert done.code == 0, done.output


def test_variants_that_keep_their_model_in_a_global_take_turns(stage):
    write(
        stage,
        """
        async def target(who):
            global model
            model = current_model()
            return await visit(who) if model == current_model() else "mixed"
        a = suite("a", target)
        """,
    )
    assert stage.gate(*TWO_MODELS).code == 0
    assert events(stage) == in_turn(*"aa")


def test_nothing_is_paid_for_after_a_variant_with_no_effect(stage):
    write(stage, "a, b = suite('a'), suite('b')")
    done = stage.gate(*TWO_MODELS)
    assert (done.code, events(stage)) == (2, in_turn("a")), done.output
