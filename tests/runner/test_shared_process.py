"""Cases share one process, and neither slow each other's clocks nor take the gate down."""

import pytest

WORK = """
    import asyncio, functools, time

    def compute(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass

    async def blocks(n):
        await asyncio.sleep(0.01)
        time.sleep(0.22)
        await asyncio.sleep(0.01)
        return "ok"

    def computes(n):
        compute(0.22)
        return "ok"

    cases = [Case(f"c{n}", variables={"n": n}) for n in range(8)]
"""


@pytest.mark.slow
@pytest.mark.parametrize("target", ["blocks", "computes"])
def test_time_lost_to_other_cases_is_not_latency(project, target):
    # One case takes 0.24 s and eight take 1.8 s, so the limit leaves room for a busy machine.
    project.suite(
        f"{WORK}\n    suite = define_eval(target={target}, graders=[latency(1000)], cases=cases)"
    )
    done = project.gate()
    assert (done.code, set(done.statuses.values())) == (0, {"passed"})


@pytest.mark.slow
@pytest.mark.parametrize(("figure", "bound", "code"), [("95", 1000, 0), ("50", 100, 1)])
def test_time_lost_to_other_cases_misses_no_threshold(project, figure, bound, code):
    project.suite(f"""{WORK}
    from evalgate import percentile

    slow = percentile("latency_ms", {figure}).at_most({bound})
    suite = define_eval(target=blocks, graders=[contains("ok")], cases=cases, thresholds=[slow])
    """)
    assert project.gate().code == code


@pytest.mark.slow
def test_a_slow_case_still_misses_while_others_block(project):
    project.suite(f"""{WORK}
    async def bot(n):
        await asyncio.sleep(1.2 if n == 0 else 0)
        return await blocks(n)

    suite = define_eval(target=bot, graders=[latency(1000)], cases=cases)
    """)
    statuses = project.gate().statuses
    assert [name for name, status in statuses.items() if status != "passed"] == ["c0"]


def test_a_miss_that_is_the_targets_own_is_not_run_again(project):
    project.suite("""
        import asyncio, time

        async def bot(n):
            open("calls", "a").write("x")
            time.sleep(0.3 * n)
            return "ok"

        cases = [Case(f"c{n}", variables={"n": n}) for n in range(2)]
        suite = define_eval(target=bot, graders=[latency(100)], cases=cases)
    """)
    assert project.gate().statuses == {"c0": "passed", "c1": "failed"}
    assert (project.root / "calls").read_text() == "xx"


@pytest.mark.slow
def test_timing_a_replayed_case_again_calls_no_model(project, provider):
    project.suite("""
        import asyncio, os, time

        @flow("bot")
        async def bot(ctx, blocks):
            open("calls", "a").write(str(blocks))
            await ctx.step.ai.generate("ask", model="openai:m", prompt="hi")
            await asyncio.sleep(0.1)
            time.sleep(1.2 * blocks * bool(os.environ.get("BLOCK")))
            await asyncio.sleep(0.1)
            return "ok"

        suite = define_eval(target=bot, cases=[
            Case("blocker", variables={"blocks": 1}, expect=[contains("ok")]),
            Case("timed", variables={"blocks": 0}, expect=[latency(1000)]),
        ])
    """)
    provider.script("Hello")
    assert project.gate("--record", "rec", env=provider.env()).code == 0
    done = project.gate("--replay", "rec", env=provider.env() | {"BLOCK": "1"})
    assert (done.code, len(provider.calls)) == (0, 2)
    assert (project.root / "calls").read_text().count("0") >= 3


@pytest.mark.slow
def test_a_fixture_that_hangs_leaves_its_cases_undecided(project):
    project.suite("""
        import asyncio, time
        from contextlib import asynccontextmanager, contextmanager

        @contextmanager
        def in_a_thread(case):
            time.sleep(3600 * (case.name == "set-up"))
            yield
            time.sleep(3600 * (case.name == "clean-up"))

        @asynccontextmanager
        async def on_the_loop(case):
            await asyncio.sleep(3600 * (case.name == "awaits") + 1.5 * (case.name == "slow"))
            yield

        @asynccontextmanager
        async def blocking():
            time.sleep(3600)
            yield

        def suite(name, cases, **fixture):
            cases = [Case(case, expect=[contains("ok")]) for case in cases]
            return define_eval(name=name, target=lambda: "ok", cases=cases, **fixture)

        a = suite("a", ["set-up", "clean-up", "fine"], around_case=in_a_thread, concurrency=3)
        b = suite("b", ["awaits", "slow"], around_case=on_the_loop, concurrency=2)
        c = suite("c", ["blocks"], around_suite=blocking)
    """)
    done = project.gate("--timeout", "1")
    passed = [name for name, status in done.statuses.items() if status != "undecided"]
    assert (done.code, passed) == (3, ["fine", "slow"])
    assert "the around_case fixture did not clean up within 5 s" in done.output
    assert "the around_suite fixture did not set up within 5 s" in done.output


@pytest.mark.slow
def test_a_target_cannot_replace_the_process_or_cancel_the_gate(project):
    project.suite("""
        import asyncio, contextlib, os, subprocess, sys

        async def bot(does):
            await asyncio.sleep(0.01)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            if does == "exec":
                os.execv(sys.executable, [sys.executable, "-c", ""])
            if does == "caught exec":
                with contextlib.suppress(Exception):
                    os.execlp("true", "true")
            if does in ("cancel all", "cancel others"):
                for task in others if does == "cancel others" else asyncio.all_tasks():
                    task.cancel()
            if does == "sound":
                own = asyncio.create_task(asyncio.sleep(9))
                own.cancel()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.05):
                        await asyncio.sleep(9)
                subprocess.run([sys.executable, "-c", ""], check=True)
            return "ok"

        names = ["exec", "caught exec", "cancel all", "cancel others", "sound"]
        cases = [Case(name, variables={"does": name}) for name in names]
        suite = define_eval(target=bot, graders=[contains("ok")], cases=cases)
    """)
    done = project.gate(stored=True)
    assert (done.code, list(done.statuses.values())) == (1, ["errored"] * 4 + ["passed"])
    assert "start it with subprocess" in done.cases["caught exec"]["error"]
    assert "cancel only your own tasks" in done.cases["cancel others"]["error"]
    assert "evalgate/" not in done.output


def test_a_suite_file_cannot_replace_the_process(project):
    project.suite("import os; os.execlp('true', 'true')")
    done = project.gate()
    assert done.code == 2
    assert "os.exec would replace the gate" in done.output


@pytest.mark.slow
def test_a_cache_hides_no_miss_that_the_other_cases_cannot_explain(project):
    project.suite("""
        import functools, time

        @functools.cache
        def bot(n: int):
            done = time.thread_time() + 0.2
            while n and time.thread_time() < done:
                pass
            return "ok" if n else time.sleep(3) or "ok"

        cases = [Case(str(n), variables={"n": n}, expect=[no_error()]) for n in range(1, 8)]
        cold = Case("cold", variables={"n": 0}, expect=[latency(500)])
        suite = define_eval(target=bot, cases=[cold, *cases])
    """)
    assert project.gate().statuses["cold"] == "failed"
