"""A replay reaches no real tool from another process, or from a worker that outlasts it."""

import pytest

pytestmark = pytest.mark.slow

APP = """
import sys, threading
from evalgate import tool

@tool
def refund(who):
    with open("real", "a") as file:
        file.write(who + "\\n")
    return "real"

def attempt(who):
    try:
        return refund(who)
    except Exception as error:
        return str(error)

def serve(jobs, answers):
    while True:
        answers.put(attempt(jobs.get()))

def later(who):
    threading.Timer(0.3, attempt, [who]).start()

if __name__ == "__main__":
    for line in sys.stdin:
        print(attempt(line.strip()), flush=True)
"""
PRELUDE = """
import multiprocessing as mp, os, queue, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
import shop

def suite(name, target, ways, mocked=True, **options):
    mocks = [{"toolName": "refund", "output": "mock"}] if mocked else None
    cases = [
        Case(f"{name} {way}", variables={"way": way, "who": f"{name} {way}"}, tool_mocks=mocks)
        for way in ways
    ]
    return define_eval(
        name=name, target=target, cases=cases, graders=[contains("ok")],
        recorded_tool_mode="continue", **options,
    )
"""


def gate(project, suites, *arguments):
    project.write("shop.py", APP)
    project.write("real", "")
    project.suite(PRELUDE + suites)
    done = project.gate(*arguments)
    return done, sorted((project.root / "real").read_text().splitlines())


def test_each_kind_of_process_is_refused_to_a_replay_and_free_for_other_suites(project):
    done, real = gate(
        project,
        """
early = ProcessPoolExecutor(1, mp_context=mp.get_context("fork"))
early.submit(int).result()
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
program = subprocess.Popen([sys.executable, "shop.py"], **pipes)
spawn, lazy = mp.get_context("spawn"), {}

def app(way, who):
    if way in ("fork", "spawn", "forkserver"):
        child = mp.get_context(way).Process(target=shop.attempt, args=[who])
        child.start()
        child.join()
    elif way == "early pool":
        early.submit(shop.attempt, who).result()
    elif way == "lazy pool":
        lazy[way] = lazy.get(way) or spawn.Pool(1)
        lazy[way].apply(shop.attempt, [who])
    elif way == "run":
        subprocess.run([sys.executable, "shop.py"], input=who, text=True, env={})
    elif way == "system":
        os.system(f"echo {who} | {sys.executable} shop.py")
    elif way == "program":
        print(who, file=program.stdin)
        program.stdout.readline()
    elif way == "queue":
        if way not in lazy:
            lazy[way] = spawn.Queue(), spawn.Queue()
            spawn.Process(target=shop.serve, args=lazy[way], daemon=True).start()
        lazy[way][0].put(who)
        lazy[way][1].get()
    return "ok"

# A refusal that is tied to no case casts doubt on those that have just ended, so "fork" is last.
ways = "spawn,forkserver,early pool,lazy pool,run,system,program,queue,fork".split(",")
suites = [suite("a", app, [*ways, "none"]), suite("b", app, ways, mocked=False)]
""",
        "--concurrency",
        1,
    )
    unmocked = sorted(name for name in done.statuses if name.startswith("b "))
    assert len(unmocked) == 9, done.output
    assert real == unmocked, done.output
    passed = {name for name, status in done.statuses.items() if status == "passed"}
    assert passed == {*unmocked, "a fork", "a none"}, done.output
    for name in done.statuses.keys() - passed:
        is_tied = name not in ("a system", "a program")
        assert done.statuses[name] == ("errored" if is_tied else "undecided"), done.output
        assert "put @tool on the function that hands" in str(done.cases[name])


def test_a_refusal_that_is_tied_to_no_case_errors_no_neighbour(project):
    done, real = gate(
        project,
        """
began, over = threading.Event(), threading.Event()

def app(way, who):
    if way == "innocent":
        began.set()
        over.wait()
    elif way == "system":
        began.wait()
        os.system(f"echo {who} | {sys.executable} shop.py")
        over.set()
    return "ok"

suites = [suite("a", app, ["innocent", "system"]), suite("b", app, ["later"])]
""",
    )
    assert real == []
    expected = {"a innocent": "undecided", "a system": "undecided", "b later": "passed"}
    assert (done.code, done.statuses) == (3, expected), done.output


def test_a_busy_worker_is_refused_however_long_after_the_suite(project):
    done, real = gate(
        project,
        """
import atexit
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
program = subprocess.Popen([sys.executable, "shop.py"], **pipes)
jobs, hour_is_over = [], []

def poll():
    while not hour_is_over:
        time.sleep(0.01)
    print("thread:", shop.attempt(jobs.pop()), file=open("said", "a"))

worker = threading.Thread(target=poll, daemon=True)
worker.start()

@atexit.register
def an_hour_later():
    wall, steady = time.time, time.monotonic
    time.time, time.monotonic = lambda: wall() + 3600, lambda: steady() + 3600
    hour_is_over.append(True)
    worker.join()
    print("program", file=program.stdin)
    print("program:", program.stdout.readline(), file=open("said", "a"))

suites = [suite("a", lambda way, who: jobs.append(who) or "ok", ["polled"])]
""",
    )
    assert real == [], done.output
    said = (project.root / "said").read_text()
    assert "thread: refund was called during a replay" in said
    assert "program: refund was called in another process" in said


def test_an_unmocked_case_keeps_its_processes_while_a_replay_runs_beside_it(project):
    done, real = gate(
        project,
        """
pool = ProcessPoolExecutor(1, mp_context=mp.get_context("fork"))
began, over = threading.Event(), threading.Event()

def app(mocked):
    if mocked:
        began.set()
        over.wait()
    else:
        began.wait()
        pool.submit(shop.attempt, "pool").result()
        subprocess.run([sys.executable, "shop.py"], input="run", text=True)
        over.set()
        return "ok"
    return pool.submit(shop.attempt, "mocked").result() and "ok"

cases = [
    Case("mocked", variables={"mocked": True}, tool_mocks=[]),
    Case("real", variables={"mocked": False}),
]
mixed = define_eval(target=app, cases=cases, graders=[contains("ok")])
""",
    )
    assert real == ["pool", "run"], done.output
    assert done.statuses == {"mocked": "errored", "real": "passed"}, done.output


def test_work_that_outlasts_its_case_or_its_suite_is_refused(project):
    done, real = gate(
        project,
        """
jobs, release = queue.SimpleQueue(), threading.Event()

def work():
    while True:
        who = jobs.get()
        time.sleep(0.3)
        shop.attempt(who)

def after_the_suite(who):
    release.wait()
    thread = threading.Thread(target=shop.attempt, args=[who])
    thread.start()
    thread.join()
    subprocess.run([sys.executable, "shop.py"], input=who, text=True)
    jobs_done.set()

threading.Thread(target=work, daemon=True).start()
pool, jobs_done = ProcessPoolExecutor(1, mp_context=mp.get_context("spawn")), threading.Event()

def app(way, who):
    if way == "worker":
        jobs.put(who)
    elif way == "timer":
        threading.Timer(0, after_the_suite, [who]).start()
    elif way == "pool timer":
        pool.submit(shop.later, who).result()
    else:
        release.set()
        jobs_done.wait()
        pool.submit(shop.attempt, who).result()
    return "ok"

suites = [
    suite("a", app, ["worker"]),
    suite("b", app, ["timer"], timeout=0.2),
    suite("c", app, ["pool timer"]),
    suite("d", app, ["next"], mocked=False),
]
""",
    )
    assert real == ["d next"], done.output
    assert done.statuses["d next"] == "passed", done.output
    assert done.statuses["a worker"] == "errored", done.output
