"""What a target leaves behind stops before its fixture cleans up, and the app's workers go on."""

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
