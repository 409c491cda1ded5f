"""Concurrency, timeouts, fixtures, captured output and secrets."""

import pytest


@pytest.mark.slow
def test_latency_leaves_out_time_queued(project):
    project.suite("""
        import time

        suite = define_eval(name="s", target=lambda: time.sleep(0.05), graders=[no_error()],
                            cases=[Case(str(n)) for n in range(10)])
    """)
    durations = [case["durationMs"] for case in project.gate("--concurrency", 1).cases.values()]
    # With the queue counted, each would be longer than the last by its own 50 ms.
    assert 50 <= min(durations[5:]) < sum(durations[:5])


def test_suites_share_one_event_loop_and_sync_targets_may_start_their_own(project):
    project.suite("""
        import asyncio

        lock = asyncio.Lock()

        async def locked():
            async with lock:
                return await asyncio.sleep(0.005, "ok")

        targets = [locked, locked, lambda: asyncio.run(asyncio.sleep(0, "ok"))]
        suites = [
            define_eval(name=str(n), target=target, graders=[contains("ok")],
                        cases=[Case("a"), Case("b"), Case("c")])
            for n, target in enumerate(targets)
        ]
    """)
    done = project.gate()
    assert done.code == 0, done.output


@pytest.mark.slow
def test_targets_that_never_return_do_not_starve_the_rest(project):
    project.suite("""
        import asyncio, threading

        def bot(hang):
            return threading.Event().wait() if hang else "ok"

        async def waits():
            await asyncio.Event().wait()

        async def waits_in_a_thread():
            await asyncio.to_thread(threading.Event().wait)

        suites = [
            define_eval(target=bot, graders=[contains("ok")],
                        cases=[Case(str(n), variables={"hang": n < 3}) for n in range(5)]),
            define_eval(target=waits, cases=[Case("async", expect=[no_error()])]),
            define_eval(target=waits_in_a_thread, cases=[Case("thread", expect=[no_error()])]),
        ]
    """)
    done = project.gate("--concurrency", 2, "--timeout", 0.5)
    assert done.code == 1
    assert list(done.statuses.values()) == ["errored"] * 3 + ["passed"] * 2 + ["errored"] * 2


def test_an_async_target_that_blocks_past_its_timeout_is_errored(project):
    project.suite("""
        import time

        async def bot():
            time.sleep(0.4)

        suite = define_eval(target=bot, timeout=0.1, cases=[Case("a", expect=[no_error()])])
    """)
    assert project.gate().statuses == {"a": "errored"}


@pytest.mark.slow
def test_an_async_targets_clock_stops_when_it_returns(project):
    project.suite("""
        import time

        async def bot(blocks):
            time.sleep(blocks)

        cases = [Case(str(blocks), variables={"blocks": blocks}) for blocks in (0, 1.1, 1.2)]
        suite = define_eval(target=bot, graders=[latency(1000)], cases=cases)
    """)
    done = project.gate()
    assert done.statuses == {"0": "passed", "1.1": "failed", "1.2": "failed"}


def test_cases_run_together_up_to_the_suites_cap(project):
    project.suite("""
        import threading

        together, running = threading.Barrier(3, timeout=20), []

        def bot():
            running.append(1)
            together.wait()
            seen = len(running)
            together.wait()
            running.pop()
            return seen

        suite = define_eval(target=bot, concurrency=3, graders=[numeric(3)],
                            cases=[Case(str(n)) for n in range(9)])
    """)
    done = project.gate("--concurrency", 9)
    assert done.code == 0, done.output


def test_each_case_has_its_own_input_and_printed_output(project):
    project.suite("""
        shared = []

        def bot(items, name):
            print("printed by", name)
            items.append(name)
            return len(items) if name != "loud" else 0

        untouched = check(lambda run: run.variables["items"] == [], name="untouched")
        suite = define_eval(target=bot, graders=[numeric(1), untouched], cases=[
            Case(name, variables={"items": shared, "name": name}) for name in ("quiet", "loud")
        ])
    """)
    done = project.gate()
    assert done.statuses == {"quiet": "passed", "loud": "failed"}
    assert "printed by loud" in done.output
    assert "printed by quiet" not in done.output


def test_fixtures_span_the_target_and_its_graders(project):
    project.suite("""
        import contextlib, contextvars

        current = contextvars.ContextVar("current")

        def note(word):
            with open("log", "a") as log:
                print(word, file=log)
            return True

        @contextlib.asynccontextmanager
        async def around_suite():
            note("open")
            yield
            note("close")

        @contextlib.contextmanager
        def around_case(case):
            current.set(case.name)
            note("begin")
            yield
            note("end")

        suite = define_eval(name="s", target=lambda: note(current.get()), concurrency=1,
                            graders=[check(lambda run: note("grade"), name="note")],
                            around_suite=around_suite, around_case=around_case,
                            cases=[Case("a"), Case("b")])
    """)
    done = project.gate()
    assert done.code == 0, done.output
    log = (project.root / "log").read_text().replace("\n", " ")
    assert log == "open begin a grade end begin b grade end close "


def test_a_fixture_that_raises_leaves_its_cases_undecided(project):
    project.suite("""
        import contextlib

        @contextlib.contextmanager
        def setup(*case):
            raise OSError("no database")
            yield

        @contextlib.contextmanager
        def teardown(*case):
            yield
            raise OSError("no database")

        suites = [
            define_eval(name=f"{scope} {fixture.__name__}", target=lambda: "ok", **{scope: fixture},
                        cases=[Case(f"{scope} {fixture.__name__}", expect=[contains("ok")])])
            for scope in ("around_suite", "around_case") for fixture in (setup, teardown)
        ]
    """)
    done = project.gate()
    assert done.code == 3
    assert list(done.statuses.values()) == ["undecided"] * 4
    assert "no database" in done.output


def test_an_output_past_the_limit_is_not_graded(project):
    project.suite("""
        import itertools

        targets = {"whole": lambda: "x" * (10 * 2**20 + 1),
                   "endless": lambda: ("x" * 65536 for _ in itertools.count())}
        suites = [define_eval(name=name, target=target, cases=[Case(name, expect=[contains("x")])])
                  for name, target in targets.items()]
    """)
    done = project.gate()
    assert done.statuses == {"whole": "errored", "endless": "errored"}
    assert all("10 MiB" in case["error"] for case in done.cases.values())


@pytest.mark.slow
def test_a_secret_is_graded_whole_and_then_appears_nowhere(project):
    secret = "sk-0123456789abcdefghij"
    project.write("pyproject.toml", "")
    dotenv = project.write(".env", f"SHOP_API_KEY={secret}")
    project.suite("""
        import os

        key = os.environ["SHOP_API_KEY"]

        @tool
        def send(token):
            return token

        def bot(crash):
            print(send(key))
            if crash:
                raise RuntimeError(f"refused {key}")
            return key

        suite = define_eval(target=bot, cases=[
            Case("seen", variables={"crash": False},
                 expect=[check(lambda run: run.text == key, name="whole")]),
            Case("argument", variables={"crash": False},
                 expect=[called_tool("send", args={"token": "other"})]),
            Case("exception", variables={"crash": True}, expect=[no_error()]),
        ])
    """)

    done = project.gate(stored=True)

    assert done.statuses == {"seen": "passed", "argument": "failed", "exception": "errored"}
    assert "[masked:SHOP_API_KEY]" in done.output
    assert secret not in done.output
    written = [path for path in project.root.rglob("*") if path.is_file() and path != dotenv]
    assert [path.name for path in written if secret.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_calls_that_hang_amid_quick_ones_hold_up_no_other(project):
    project.suite("""
        import threading

        def bot(n):
            if n % 150 == 149:
                threading.Event().wait()
            return "ok"

        cases = [Case(str(n), variables={"n": n}) for n in range(600)]
        suite = define_eval(target=bot, graders=[contains("ok")], cases=cases, timeout=2)
    """)
    missed = {
        name: status for name, status in project.gate().statuses.items() if status != "passed"
    }
    assert missed == dict.fromkeys(("149", "299", "449", "599"), "errored")


@pytest.mark.slow
def test_each_suite_keeps_its_own_timeout(project):
    project.suite("""
        import asyncio

        async def bot(seconds):
            await asyncio.sleep(seconds)

        suites = [
            define_eval(name=name, target=bot, timeout=timeout, graders=[no_error()],
                        cases=[Case(name, variables={"seconds": seconds})])
            for name, timeout, seconds in [
                ("long", 1000, 0), ("short", 0.1, 1000), ("unused", 0.5, 0),
                ("outlasts", 1000, 0.6), ("short again", 0.1, 1000),
            ]
        ]
    """)
    statuses = project.gate().statuses
    assert [name for name in statuses if statuses[name] != "passed"] == ["short", "short again"]


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "fault"),
    [
        ("int", {"count": "2"}, {"count": "many"}, "takes int"),
        ("str", {"count": "2"}, {"count": [2]}, "takes str"),
        ("str", {"count": "2"}, {"cuont": "2"}, "cuont"),
    ],
)
def test_a_bad_input_is_refused_after_good_ones_like_it(project, annotation, good, bad, fault):
    project.suite(f"""
        def bot(count: {annotation}):
            return "ok"

        inputs = [{good}, {good}, {bad}]
        suite = define_eval(target=bot, graders=[contains("ok")],
                            cases=[Case(str(n), variables=each) for n, each in enumerate(inputs)])
    """)
    done = project.gate()
    assert done.code == 2
    assert "case '2'" in done.output
    assert fault in done.output


@pytest.mark.parametrize("quick", [0, 100])
def test_the_whole_concurrency_is_used_once_cases_wait(project, quick):
    project.suite(f"""
        import asyncio

        everyone = asyncio.Barrier(32)

        async def bot(waits):
            if waits:
                await everyone.wait()
            return "ok"

        suite = define_eval(
            target=bot, graders=[contains("ok")], timeout=30,
            cases=[Case(str(n), variables={{"waits": n >= {quick}}}) for n in range({quick} + 64)],
        )
    """)
    done = project.gate("--concurrency", 32)
    assert done.code == 0, done.output


def test_a_sync_target_and_what_it_returns_to_be_awaited_are_one_run(project):
    project.suite("""
        import asyncio, time

        @tool
        def look(part):
            return part

        async def rest(seconds):
            await asyncio.sleep(seconds)
            return look("second")

        def bot(seconds):
            look("first")
            time.sleep(seconds)
            return rest(seconds)

        both = check(lambda run: [c.output for c in run.tool_calls] == ["first", "second"])
        suite = define_eval(target=bot, timeout=1, graders=[both], cases=[
            Case("quick", variables={"seconds": 0.01}),
            Case("each half is in time", variables={"seconds": 0.6}),
        ])
    """)
    done = project.gate()
    assert done.statuses == {"quick": "passed", "each half is in time": "errored"}, done.output
    assert done.cases["quick"]["durationMs"] >= 20
    assert "timed out after 1 s" in done.stdout


def test_a_sync_target_is_errored_by_whatever_ends_it_or_its_outputs_text(project):
    project.suite("""
        import asyncio, threading

        class Endless:
            def __str__(self):
                threading.Event().wait()

        def bot(how):
            if how == "Endless":
                return Endless()
            raise {"StopIteration": StopIteration, "Cancelled": asyncio.CancelledError}[how]

        suite = define_eval(target=bot, timeout=0.5, graders=[no_error()], cases=[
            Case(how, variables={"how": how}) for how in ("StopIteration", "Cancelled", "Endless")
        ])
    """)
    done = project.gate()
    errors = [case["error"].partition(";")[0] for case in done.cases.values()]
    assert (done.code, errors) == (1, ["StopIteration", "CancelledError", "timed out after 0.5 s"])
