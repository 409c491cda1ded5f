"""Each form of target, and the trace that it leaves. Most suites here grade themselves."""

import pytest


def assert_passes(project, source):
    project.suite(source)
    done = project.gate("--strict")
    assert done.code == 0, done.output
    return done


@pytest.mark.slow
def test_variables_bind_by_name_and_annotation(project):
    assert_passes(
        project,
        """
        import datetime, pydantic

        class Order(pydantic.BaseModel):
            id: int

        def bot(n: int, on: bool, day: datetime.date, order: "Order", code, messages,
                tone="calm", **rest):
            return [n + 1, on, day.year, order.id, code, messages[0]["content"], tone, rest]

        suite = define_eval(target=bot, graders=[matches_expected()], cases=[Case(
            "a", messages=[{"role": "user", "content": "Hi"}],
            variables={"n": "41", "on": "false", "day": "2024-05-01", "order": {"id": 7},
                       "code": "00420", "extra": "{{ 2+2 }} {x} %s [bold]"},
            expected=[42, False, 2024, 7, "00420", "Hi", "calm",
                      {"extra": "{{ 2+2 }} {x} %s [bold]"}],
        )])
    """,
    )


def test_a_parameter_with_no_variable_is_a_definition_error(project):
    project.suite("""
        suite = define_eval(name="s", target=lambda question: "", graders=[no_error()],
                            cases=[Case("a", variables={"qestion": "?"})])
    """)
    done = project.gate()
    assert done.code == 2
    assert "question" in done.output


def test_an_unused_variable_is_one_warning(project):
    done = assert_passes(
        project,
        """
        suite = define_eval(name="s", target=lambda: "", graders=[no_error()],
                            cases=[Case(str(n), variables={"spare_part": n}) for n in range(3)])
    """,
    )
    assert done.output.count("spare_part") == 1


def test_every_kind_of_callable(project):
    done = assert_passes(
        project,
        """
        import dataclasses, functools

        async def coroutine():
            return "héllo"

        def generator():
            yield from ("hé", "llo")

        async def async_generator():
            yield "hé"
            yield "llo"

        class Bot:
            async def __call__(self):
                return {"text": "héllo"}

        @dataclasses.dataclass
        class Reply:
            text: str

        targets = [coroutine, generator, async_generator, Bot(), Bot().__call__,
                   functools.partial(Reply, "héllo"), lambda: coroutine(), lambda: generator()]
        suites = [define_eval(name=str(n), target=t,
                              cases=[Case(str(n), expect=[contains("héllo")])])
                  for n, t in enumerate(targets)]
    """,
    )
    assert len(done.cases) == 8


def test_flow_steps(project):
    assert_passes(
        project,
        """
        async def double(n):
            return n * 2

        @flow("maths")
        async def maths(ctx, n: int):
            pair = await ctx.step.run("pair", lambda: (1, 2))
            first = await ctx.step.run("double", double, n, type="tool")
            second = await ctx.step.run("double", double, first)
            return [isinstance(pair, list), second, ctx.event.data["n"]]

        suite = define_eval(target=maths, cases=[Case("a", variables={"n": 3},
            expected=[True, 12, 3],
            expect=[matches_expected(), step_order(["pair", "double"]), ran_step("tool"),
                    used_no_tools(), completed(), check(lambda run: len(run.steps) == 3, name="n")],
        )])
    """,
    )


def test_one_step_name_in_two_concurrent_tasks_is_an_error(project):
    project.suite("""
        import asyncio

        @flow("race")
        async def race(ctx):
            await asyncio.gather(*(ctx.step.run("fetch", asyncio.sleep, 0.01) for _ in range(2)))

        suite = define_eval(target=race, cases=[Case("a", expect=[no_error()])])
    """)
    case = project.gate().cases["a"]
    assert case["status"] == "errored"
    assert "fetch" in case["error"]


@pytest.mark.parametrize(
    "body",
    [
        "asyncio.run(asyncio.to_thread(ping, n))",
        "thread = threading.Thread(target=ping, args=[n]); thread.start(); thread.join()",
        "POOL.submit(ping, n).result()",
    ],
    ids=["to_thread", "thread", "shared pool"],
)
def test_a_tool_called_from_a_thread_joins_its_own_run(project, body):
    assert_passes(
        project,
        f"""
        import asyncio, concurrent.futures, threading, time

        POOL = concurrent.futures.ThreadPoolExecutor(2)

        @tool
        def ping(n):
            time.sleep(0.005)
            return n

        assert ping(-1) == -1

        def bot(n):
            {body}

        suite = define_eval(target=bot, cases=[
            Case(str(n), variables={{"n": n}},
                 expect=[tool_calls([{{"name": "ping", "args": {{"n": n}}}}])])
            for n in range(16)
        ])
    """,
    )


def test_record_messages(project):
    assert_passes(
        project,
        """
        def openai(arguments, result):
            call = {"id": "same", "type": "function",
                    "function": {"name": "get", "arguments": arguments}}
            return [{"role": "assistant", "content": None, "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "same", "content": result}]

        def anthropic(arguments, result):
            use = {"type": "tool_use", "id": "same", "name": "get", "input": arguments}
            back = {"type": "tool_result", "tool_use_id": "same", "content": result}
            return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [back]}]

        def saw(*calls):
            def same(run):
                seen = [(call.args, call.output) for call in run.tool_calls]
                return seen == list(calls), repr(seen)
            return [check(same), called_tool("get", times=len(calls))]

        both = saw(({"id": 1}, "one"), ({"id": 2}, "two"))
        suite = define_eval(name="s", target=lambda log: record_messages(log), cases=[
            Case("openai", expect=both,
                 variables={"log": openai('{"id": 1}', "one") + openai('{"id": 2}', "two")}),
            Case("anthropic", expect=both,
                 variables={"log": anthropic({"id": 1}, "one") + anthropic({"id": 2}, "two")}),
            Case("invalid", expect=saw(('{"id": ', "?")),
                 variables={"log": openai('{"id": ', "?")}),
            Case("no calls", expect=[used_no_tools()],
                 variables={"log": [{"role": "assistant", "content": "Hi"}]}),
        ])
    """,
    )


def test_context_and_usage(project):
    done = assert_passes(
        project,
        """
        def bot():
            record_context(["a passage"])
            record_usage("small", 10, 5)
            record_usage("small", 1, 2)

        suite = define_eval(target=bot, cases=[Case("a", expect=[
            max_tokens(18), check(lambda run: run.context == ["a passage"], name="context"),
        ])])
    """,
    )
    assert (done.cases["a"]["model"], done.cases["a"]["tokens"]) == ("small", 18)


@pytest.mark.parametrize(("other", "code"), [("ok", 3), ("no", 1)])
def test_an_outage_is_undecided_and_hides_no_failure(project, other, code):
    project.suite(f"""
        def bot(down):
            if down:
                raise Unavailable("the index is down")
            return {other!r}

        suite = define_eval(target=bot, graders=[contains("ok")], cases=[
            Case("down", variables={{"down": True}}), Case("up", variables={{"down": False}}),
        ])
    """)
    done = project.gate()
    assert done.code == code
    assert done.statuses["down"] == "undecided"
    assert "the index is down" in done.output


@pytest.mark.slow
def test_a_target_by_name_is_found_in_a_suite_file_or_refused(project):
    project.suite("""
        import os

        @flow("greeter")
        async def greet(ctx):
            return "hello"

        suite = define_eval(target={"flow": os.environ["WANTED"]},
                            cases=[Case("a", expect=[contains("hello")])])
    """)
    assert project.gate(env={"WANTED": "greeter"}).code == 0
    refused = project.gate(env={"WANTED": "greter"})
    assert refused.code == 2
    assert "greeter" in refused.output
