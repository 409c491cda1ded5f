"""A tool call on another thread, task or process is tied to its case, or leaves it undecided."""

import pytest

APP = """
import asyncio, collections, functools, multiprocessing, queue, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from evalgate import *

@tool
def lookup():
    return "found"

@tool
def refund(order=0):
    return f"refunded {order}"

def daemon(fn, *args):
    threading.Thread(target=fn, args=args, daemon=True).start()

def serve(jobs):
    while True:
        order, done = jobs.get()
        time.sleep(0.02)
        refund(order)
        done.set()

def ask(jobs, order):
    jobs.put((order, done := threading.Event()))
    done.wait()

@functools.cache
def lazy(kind):
    daemon(serve, jobs := kind())
    return jobs

def slowly(order):
    time.sleep(0.1)
    refund(order)

def refunds(order):
    return [called_tool("refund", args={"order": order}, times=1), max_tool_calls(2)]

def suite_of(*ways, graders, **options):
    by_name = {way.__name__: way for way in ways}

    async def app(way):
        lookup()
        fn = by_name[way]
        await (fn() if asyncio.iscoroutinefunction(fn) else asyncio.to_thread(fn))
        return "ok"

    cases = [Case(name, variables={"way": name}) for name in by_name]
    return define_eval(name=cases[0].name, target=app, cases=cases, graders=graders, **options)
"""


@pytest.fixture
def write(project):
    project.write("shop.py", APP)
    return lambda text: project.write("shop_eval.py", "from shop import *\n" + text)


def reasons(case):
    return " ".join(outcome.get("reasoning") or "" for outcome in case["outcomes"])


TIED = """
import pydoc

early = queue.Queue()
daemon(serve, early)
threads, executor = ThreadPool(1), ThreadPoolExecutor(1)

@functools.cache
def async_jobs():
    async def work():
        while True:
            order = await jobs.get()
            await asyncio.sleep(0.02)
            refund(order)
    jobs = asyncio.Queue()
    jobs.worker = asyncio.create_task(work())
    return jobs

async def sleepily():
    await asyncio.sleep(0.1)
    refund(7)

def early_worker(): ask(early, 7)
def lazy_worker(): ask(lazy(queue.Queue), 7)
def lazy_worker_again(): ask(lazy(queue.Queue), 7)
def unawaited_item(): early.put((7, threading.Event()))
def thread_pool(): threads.apply(refund, (7,))
def thread_pool_later(): threads.map_async(slowly, [7])
def executor_later(): executor.submit(slowly, 7)
def timer(): threading.Timer(0.1, refund, (7,)).start()
def daemon_later(): daemon(slowly, 7)
async def task_later(): asyncio.create_task(sleepily())
async def call_later(): asyncio.get_running_loop().call_later(0.1, refund, 7)
async def in_executor(): asyncio.get_running_loop().run_in_executor(None, slowly, 7)
def then(future): future.add_done_callback(lambda _: refund(7))
def future_callback(): then(executor.submit(time.sleep, 0.1))
async def task_callback(): then(asyncio.create_task(asyncio.sleep(0.1)))
async def gather_callback(): then(asyncio.gather(asyncio.to_thread(time.sleep, 0.1)))
def by_name(): daemon(lambda: (time.sleep(0.2), pydoc.locate("shop.refund")(7)))
async def async_worker(): await async_jobs().put(7)
async def async_worker_again(): await async_jobs().put(7)

suite = suite_of(
    early_worker, lazy_worker, lazy_worker_again, unawaited_item, thread_pool, thread_pool_later,
    executor_later, timer, daemon_later, task_later, call_later, in_executor, async_worker,
    async_worker_again, future_callback, task_callback, gather_callback, by_name,
    graders=refunds(7),
)
"""


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 8])
def test_work_that_is_handed_over_joins_its_case(project, write, concurrency):
    write(TIED)
    done = project.gate("--concurrency", concurrency)
    assert list(done.statuses.values()) == ["passed"] * 18, done.output


@pytest.mark.slow
def test_calls_come_back_from_child_processes(project, write):
    write("""
fork, spawn = map(multiprocessing.get_context, ["fork", "spawn"])
early = fork.Pool(1)
orders, answers = fork.Queue(), fork.Queue()

def consume():
    while True:
        answers.put(refund(orders.get()))

fork.Process(target=consume, daemon=True).start()

def forked(): fork.Process(target=slowly, args=(7,)).start()
def spawned(): (child := spawn.Process(target=refund, args=(7,))).start(); child.join()
def early_pool(): early.map(refund, [7])
def executor():
    with ProcessPoolExecutor(1, mp_context=spawn) as pool:
        pool.submit(refund, 7).result()
def program(): subprocess.run([sys.executable, "-c", "import shop; shop.refund(7)"], check=True)
def consumer(): orders.put(7); answers.get()

returned = check(lambda run: run.tool_calls[-1].output == "refunded 7")
suites = [
    suite_of(forked, spawned, early_pool, executor, program, graders=[*refunds(7), returned]),
    suite_of(consumer, graders=[not_called_tool("refund")]),
]
""")
    done = project.gate("--concurrency", 1)
    assert list(done.statuses.values()) == ["passed"] * 5 + ["undecided"], done.output
    assert "refund was called by a child process" in reasons(done.cases["consumer"])


def test_a_pool_whose_module_is_imported_by_the_target(project):
    project.suite("""
        @tool
        def refund(order): pass

        def app():
            from multiprocessing.pool import ThreadPool
            ThreadPool(1).apply(refund, (7,))
            return "ok"

        suite = define_eval(target=app, cases=[Case("a", expect=[called_tool("refund", times=1)])])
    """)
    assert project.gate().statuses == {"a": "passed"}


SERVED = """
daemon(serve, jobs := queue.SimpleQueue())

@flow("shop")
async def shop(ctx, way):
    await ctx.step.run("find", lookup)
    if way == "timer":
        threading.Timer(0.1, refund).start()
    else:
        jobs.put((7, threading.Event()))
    return "ok"
"""

UNTIED = """
jobs = queue.SimpleQueue()
daemon(serve, jobs)

def app():
    lookup()
    jobs.put((7, threading.Event()))
    return "ok"

graders = {
    "absent": not_called_tool("refund"),
    "most": max_tool_calls(1),
    "times": called_tool("refund", times=0),
    "exact": tool_calls([{"name": "lookup"}]),
    "wanted": called_tool("refund"),
    "check": check(lambda run: len(run.tool_calls) == 1),
    "other tool": not_called_tool("lookup_twice"),
    "seen": called_tool("lookup", times=1),
    "extra": tool_calls([{"name": "lookup"}], allow_extra=True),
    "text": check(lambda run: run.text == "ok"),
    "broken": not_called_tool("lookup"),
}
suite = define_eval(target=app, cases=[Case(k, expect=[v]) for k, v in graders.items()])
"""


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
def test_an_untied_call_leaves_only_what_it_could_change_undecided(project, write, stored):
    write(UNTIED)
    done = project.gate(stored=stored)
    expected = ["undecided"] * 6 + ["passed"] * 4 + ["failed"]
    assert list(done.statuses.values()) == expected, done.output
    assert "refund was called by the thread" in done.output
    assert "queue.Queue" in reasons(done.cases["absent"])


def test_work_on_a_loop_that_belongs_to_no_case(project, write):
    write("""
@tool(name="refund")
async def refund_soon():
    pass

def relayed(name, send):
    jobs = queue.SimpleQueue()
    def relay():
        while True:
            loop, done = jobs.get()
            send(loop)
            time.sleep(0.05)
            done.set()
    daemon(relay)
    async def way():
        await asyncio.to_thread(ask, jobs, asyncio.get_running_loop())
    way.__name__ = name
    return suite_of(way, graders=[not_called_tool("refund")])

suites = [
    relayed("task", lambda loop: asyncio.run_coroutine_threadsafe(refund_soon(), loop)),
    relayed("callback", lambda loop: loop.call_soon_threadsafe(refund)),
]
""")
    done = project.gate()
    assert done.statuses == {"task": "undecided", "callback": "undecided"}, done.output


@pytest.mark.slow
def test_under_pytest(project, write):
    write(UNTIED)
    done = project.cli("--evalgate", "-k", "absent or seen", program="pytest")
    assert "1 failed, 1 passed" in done.output
    assert "refund was called by the thread" in done.output


@pytest.mark.slow
def test_a_worker_is_not_credited_to_the_running_case_that_started_it(project, write):
    write("""
def pair(kind):
    started, served = threading.Event(), threading.Event()
    def starter(): lazy(kind); started.set(); served.wait(); time.sleep(0.1)
    def guest(): started.wait(); ask(lazy(kind), 7); served.set()
    starter.__name__ += " " + kind.__name__
    guest.__name__ += " " + kind.__name__
    return suite_of(starter, guest, graders=[not_called_tool("refund")])

suites = [pair(queue.Queue), pair(queue.SimpleQueue)]
""")
    done = project.gate()
    assert list(done.statuses.values()) == ["passed", "failed"] + ["undecided"] * 2, done.output


def test_a_batch_is_not_credited_to_its_last_item(project, write):
    write("""
jobs = queue.Queue()

def batches():
    while True:
        batch = [jobs.get() for _ in range(2)]
        refund(7)
        for _, done in batch:
            done.set()

daemon(batches)
def one(): ask(jobs, 1)
def two(): ask(jobs, 2)
suite = suite_of(one, two, graders=[not_called_tool("refund")])
""")
    done = project.gate()
    assert list(done.statuses.values()) == ["undecided"] * 2, done.output


@pytest.mark.slow
def test_work_that_outlasts_the_wait_is_undecided(project, write):
    write("""
def far_timer(): timer = threading.Timer(600, lambda: refund(7)); timer.daemon = True; timer.start()
def stuck(): daemon(lambda: (time.sleep(600), refund(7)))
never = threading.Event()
def poll():
    while not never.is_set():
        time.sleep(0.01)
    refund(7)
def polling(): daemon(poll)
def later(fn): timer = threading.Timer(600, fn); timer.daemon = True; timer.start()
class Cart:
    def clear(self): refund()
def direct(): later(refund)
def popped(): tools = {"a": refund}; later(lambda: tools.pop("a")())
def own_clear(): cart = Cart(); later(lambda: cart.clear())
def imported(): later(lambda: __import__("billing").refund())
async def far_callback():
    asyncio.create_task(asyncio.sleep(600)).add_done_callback(lambda _: refund())
suite = suite_of(
    far_timer, stuck, polling, direct, popped, own_clear, imported, far_callback,
    graders=[not_called_tool("refund")], timeout=1, concurrency=8,
)
""")
    done = project.gate()
    assert list(done.statuses.values()) == ["undecided"] * 8, done.output
    assert "a timer running refund (shop.py:" in reasons(done.cases["direct"])
    assert "a thread running poll (shop_eval.py:" in reasons(done.cases["polling"])


@pytest.mark.slow
def test_a_forbidden_name_with_a_namespace_or_suffix_is_a_near_miss(project, write):
    for name in ("billing.refund", "refund_tool"):
        write(f"suite = suite_of(refund, graders=[not_called_tool({name!r})])")
        done = project.gate()
        assert done.code == 2, done.output
        assert "Did you mean 'refund'?" in done.output


@pytest.mark.slow
@pytest.mark.parametrize("wait", ["job['seconds']", "job.get('seconds')"])
def test_a_suite_waits_for_a_worker_that_is_in_the_middle_of_a_job(project, write, wait):
    write(f"""
jobs = queue.SimpleQueue()

def work():
    while True:
        job = jobs.get()
        time.sleep({wait})
        refund(7)

daemon(work)
def hand_over(): jobs.put(dict(seconds=2))
suite = suite_of(hand_over, graders=[not_called_tool("refund")])
""")
    assert project.gate().statuses == {"hand_over": "undecided"}


@pytest.mark.slow
def test_on_a_server(project, write, serve):
    project.write("served.py", "from shop import *\n" + SERVED)
    server = serve(apps=["served"])
    project.suite("""
        cases = [Case(way, variables={"way": way}) for way in ("timer", "untied")]
        suite = define_eval(
            name="s", target={"flow": "shop"}, cases=cases, graders=[not_called_tool("refund")]
        )
    """)
    env = {"EVALGATE_API_KEY": server.key}
    done = project.gate("--url", server.url, "--deployed", stored=True, env=env)
    assert done.statuses == {"timer": "failed", "untied": "undecided"}, done.output


@pytest.mark.slow
def test_a_sound_app_stays_green(project, write):
    write("""
import contextlib

connections = queue.Queue()

def beat():
    while True:
        time.sleep(0.01)

def borrow():
    while True:
        connection = connections.get()
        lookup()
        return connections.put(connection)

async def keep_alive():
    while True:
        await asyncio.sleep(600)

def heartbeat(): daemon(beat)
def sleeper(): daemon(time.sleep, 600)
def idle_worker(): lazy(queue.Queue); lazy(queue.SimpleQueue)
def idle_pools(): ThreadPool(2).map(abs, [1]); ThreadPoolExecutor(2).submit(abs, 1)
def expiry(): timer = threading.Timer(600, {}.clear); timer.daemon = True; timer.start()
class Session:
    def __init__(self):
        self.tools, self.lock = {"refund": refund}, threading.Lock()
    def expire(self):
        with self.lock:
            self.tools.clear()
def session(): timer = threading.Timer(600, Session().expire); timer.daemon = True; timer.start()
def cancelled(): timer = threading.Timer(600, refund); timer.start(); timer.cancel()
def unread(): queue.Queue().put(refund)
def pooled():
    connections.put(object())
    (thread := threading.Thread(target=borrow)).start()
    thread.join()
async def background_task(): asyncio.create_task(keep_alive())
async def gathered(): await asyncio.gather(*(asyncio.to_thread(lookup) for _ in range(3)))

async def tidy():
    refund()

@contextlib.contextmanager
def fixture(case):
    asyncio.run(tidy())
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(refund).result()

suite = suite_of(
    heartbeat, sleeper, idle_worker, idle_pools, expiry, session, cancelled, unread, pooled,
    background_task, gathered, around_case=fixture, concurrency=8,
    graders=[not_called_tool("refund"), max_tool_calls(4), check(lambda run: bool(refund()))],
)
""")
    done = project.gate()
    assert list(done.statuses.values()) == ["passed"] * 11, done.output


IN_ANOTHER_CONTEXT = """
import contextvars, pathlib
from app import *

AT_IMPORT = contextvars.copy_context()

@tool
def charge():
    pathlib.Path("charged").touch()

@functools.cache
def of_the_first_case():
    return contextvars.copy_context()

@tool
async def delegate():
    AT_IMPORT.run(charge)

def saved():
    return lookup(), AT_IMPORT.run(charge)

def kept():
    return lookup(), of_the_first_case().run(charge)

async def blank():
    return lookup(), contextvars.Context().run(charge)

@flow("in_steps")
async def in_steps(ctx):
    return await asyncio.gather(ctx.step.run("a", delegate), ctx.step.run("b", lookup))
"""


def test_a_call_in_another_context_is_its_targets(project):
    project.write("app.py", APP)
    project.suite(
        IN_ANOTHER_CONTEXT
        + """
suites = [
    define_eval(target=way, concurrency=1, graders=[not_called_tool("charge")],
                cases=[Case(f"{n} {at}") for at in range(2)])
    for n, way in enumerate([saved, kept, blank, in_steps])
]
"""
    )
    done = project.gate()
    assert [*done.statuses.values()] == ["failed"] * 8, done.output


def test_a_call_in_another_context_is_mocked(project):
    project.write("app.py", APP)
    project.suite(
        IN_ANOTHER_CONTEXT
        + """
mocks = [{"toolName": name, "output": 1} for name in ("lookup", "charge")]
suites = [
    define_eval(target=way, recorded_tool_mode="continue",
                cases=[Case(str(n), tool_mocks=mocks, expect=[called_tool("charge")])])
    for n, way in enumerate([saved, blank])
]
"""
    )
    done = project.gate()
    assert (done.code, (project.root / "charged").exists()) == (0, False), done.output
