"""What a target leaves behind stops before its fixture cleans up, and the app's workers go on."""

import sys

import pytest

APP = """
    import asyncio, contextlib, queue, threading, time
    from concurrent.futures import ThreadPoolExecutor

    mode = "production"
    lock, pool, jobs, workers = threading.Lock(), ThreadPoolExecutor(1), queue.Queue(), []

    def note(text):
        with open("log", "a") as log:
            print(text, file=log)

    def write(who):
        note(f"{who}:{mode}")

    def late(who):
        note(f"began:{who}")
        time.sleep(1)
        write(who)

    @contextlib.contextmanager
    def database(*case):
        global mode
        mode = "test"
        yield
        mode = "production"

    def suite_of(name, targets, **options):
        by_name = {target.__name__: target for target in targets}
        cases = [Case(key, variables={"key": key}) for key in by_name]
        return define_eval(name=name, target=lambda key: by_name[key](), cases=cases,
                           graders=[check(lambda run: True, name="ran")], **options)
"""

TIMED_OUT = """
    def plain(): late("plain")
    def catches():
        try:
            late("catches")
        except BaseException:
            write("handler")
        write("after")
    def retries():
        while True:
            try:
                late("retries")
            except BaseException:
                pass
    def suppresses():
        with contextlib.suppress(BaseException):
            late("suppresses")
        write("suppressed")
    def cleans_up():
        try:
            late("cleans_up")
        finally:
            write("finally")
    def locks():
        with lock:
            late("locks")
    def thread():
        threading.Thread(target=late, args=["thread"]).start()
        threading.Timer(1, write, ["timer"]).start()
        time.sleep(9)
    def pooled():
        for job in [pool.submit(late, "pooled"), pool.submit(write, "queued")]:
            job.result()
    def own_loop():
        async def main():
            note("began:own_loop")
            await asyncio.sleep(1)
            write("own_loop")
        asyncio.run(main())
    async def swallows():
        note("began:swallows")
        while True:
            with contextlib.suppress(BaseException):
                await asyncio.sleep(1)
                write("swallows")
    async def task():
        async def child():
            note("began:task")
            await asyncio.sleep(1)
            write("task")
        loop = asyncio.get_running_loop()
        asyncio.create_task(child())
        loop.call_later(1, write, "call_later")
        loop.run_in_executor(None, late, "executor")
        await asyncio.to_thread(late, "to_thread")
    def serve():
        while True:
            jobs.get().set()
    def starts_worker():
        threading.Thread(target=serve, daemon=True).start()
        late("starts_worker")

    def survivors():
        time.sleep(1.5)
        jobs.put(served := threading.Event())
        assert served.wait(5) and lock.acquire(timeout=5) and pool.submit(int, 1).result()

    a = suite_of("a", [plain, catches, retries, suppresses, cleans_up, locks, thread, pooled,
                       own_loop, swallows, task, starts_worker], timeout=0.5, around_suite=database)
    b = suite_of("b", [survivors])
"""


def log(project):
    return (project.root / "log").read_text().split()


@pytest.mark.slow
def test_a_target_that_times_out_does_nothing_more(project):
    project.suite(APP + TIMED_OUT)
    done = project.gate("--concurrency", "12")
    assert [line for line in log(project) if not line.startswith("began:")] == []
    assert len(log(project)) == 14
    assert list(done.statuses.values()) == ["errored"] * 12 + ["passed"], done.output
    assert "Traceback" not in done.output
    assert "Stop" not in done.output


@pytest.mark.slow
def test_no_case_or_its_work_outlives_its_fixture(project):
    project.suite(f"""{APP}
    def first(): write("first")
    def second():
        time.sleep(0.1)
        write("second")
    def brief(): threading.Timer(0.2, write, ["brief"]).start()
    def distant(): threading.Timer(2, write, ["distant"]).start()
    def lengthy():
        threading.Thread(target=lambda: (time.sleep(2.5), write("lengthy"))).start()
    def serve():
        while True:
            who = jobs.get()
            time.sleep(0.2)
            write(who)
    def starts_worker():
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)
    def queued(): jobs.put("queued")
    def afterwards(): time.sleep(1.5)

    a = suite_of("a", [first, second, brief, distant, lengthy, starts_worker, queued],
                 around_case=database)
    b = suite_of("b", [afterwards])
    """)
    done = project.gate()
    assert done.code == 0, done.output
    assert log(project) == ["first:test", "second:test", "brief:test", "queued:test"]


ACTS = """
import time
from evalgate import tool

def note(text):
    with open("log", "a") as log:
        print(text, file=log)

@tool
def act(who):
    note(f"acted:{who}")

def late(who):
    note(f"began:{who}")
    time.sleep(3)
    note(f"went-on:{who}")
"""

CLEANING_UP = """
    import multiprocessing, socket, subprocess, sys
    from concurrent.futures import ProcessPoolExecutor
    import acts

    fork = multiprocessing.get_context("fork")
    kept, executor = fork.Pool(1), ProcessPoolExecutor(1, mp_context=fork)
    executor.submit(int).result()
    slots, services = threading.Semaphore(0), []
    # A fork inherits the pipe on which Popen waits for its program to start.
    starting = threading.Lock()

    @contextlib.contextmanager
    def audited():
        try:
            yield
        finally:
            acts.act("exit")

    def exits():
        with lock, audited():
            time.sleep(2.5)
    def callback():
        job = pool.submit(time.sleep, 2.5)
        job.add_done_callback(lambda _: acts.act("callback"))
        job.add_done_callback(lambda _: slots.release())
        job.result()
    async def async_callback():
        async def shielded(): acts.act("shielded")
        task = asyncio.create_task(asyncio.sleep(9))
        task.add_done_callback(lambda _: acts.act("async_callback"))
        try:
            await asyncio.sleep(9)
        finally:
            await asyncio.shield(shielded())
    def program():
        line = "sh -c 'echo began:shell >>log; sleep 3; echo went-on >>log'; :"
        with starting:
            shell = subprocess.Popen(line, shell=True)
        shell.wait()
    def process():
        child = fork.Process(target=acts.late, args=["process"])
        with starting:
            child.start()
        child.join()
    def pool_job(): kept.map(acts.late, ["pool_job", "queued"], chunksize=1)
    def executor_job(): executor.submit(acts.late, "executor_job").result()
    def starts_services():
        with starting, socket.create_server(("127.0.0.1", 0)) as server:
            services.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            services.append(subprocess.Popen(["sleep", "20"], pass_fds=[server.fileno()]))
        time.sleep(2.5)

    def survivors():
        time.sleep(2)
        ended = [service.poll() for service in services]
        for service in services:
            service.kill()
        assert ended == [None, None]
        assert lock.acquire(timeout=5) and slots.acquire(timeout=5)
        kept.apply(acts.act, ["survivor"])
        executor.submit(acts.act, "survivor").result()

    a = suite_of("a", [exits, callback, async_callback, program, process, pool_job, executor_job,
                       starts_services], timeout=1.5)
    b = suite_of("b", [survivors])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="descendants and sockets are read from /proc")
def test_clean_up_code_calls_no_tool_and_children_end(project):
    project.write("acts.py", ACTS)
    project.suite(APP + CLEANING_UP)
    done = project.gate("--concurrency", "8")
    began = [f"began:{who}" for who in ("executor_job", "pool_job", "process", "shell")]
    assert sorted(log(project)) == ["acted:survivor"] * 2 + began, done.output
    assert list(done.statuses.values()) == ["errored"] * 8 + ["passed"], done.output
    assert "Traceback" not in done.output
    assert "Exception ignored" not in done.output
