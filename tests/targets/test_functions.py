"""Plain functions as targets and tools: their annotations, and what they record or leave behind."""

import pytest
from support.provider import Say

from evalgate import define_agent


@pytest.mark.slow
def test_a_quoted_name_inside_an_annotation_is_resolved(project):
    project.suite("""
        from dataclasses import dataclass
        from typing import Optional

        @tool
        def stock() -> list["Item"]: ...

        def total(items: list["Item"], extra: Optional["Item"], notes: list["Unknown"]):
            return sum(item.n for item in [*items, extra, *stock()]) + len(notes)

        @dataclass
        class Item:
            n: int

        suite = define_eval(target=total, recorded_tool_mode="continue", cases=[Case(
            "a",
            variables={"items": [{"n": 1}], "extra": {"n": 10}, "notes": []},
            tool_mocks=[{"toolName": "stock", "output": [{"n": 100}]}],
            expect=[numeric(111)],
        )])
    """)
    done = project.gate()
    assert done.code == 0, done.output


Number = int


def test_a_tool_with_a_quoted_name_inside_an_annotation_can_be_described():
    def add(numbers: list["Number"]): ...

    agent = define_agent(name="a", model="openai:m", tools=[add])
    [described] = agent.definition["config"]["tools"]["runtimeTools"]
    assert described["parametersSchema"]["properties"]["numbers"]["items"] == {"type": "integer"}


@pytest.mark.slow
def test_a_validator_that_crashes_names_the_case_and_the_variable(project):
    project.suite("""
        from typing import Annotated
        from pydantic import AfterValidator

        def ship(country: Annotated[str, AfterValidator(lambda code: {"NO": "Norway"}[code])]): ...

        suite = define_eval(target=ship, cases=[
            Case("abroad", variables={"country": "XX"}, expect=[no_error()])])
    """)
    done = project.gate()
    assert done.code == 2
    assert "case 'abroad': country is \"XX\"" in done.output
    assert "KeyError: 'XX'" in done.output
    assert "Traceback" not in done.output


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
def test_a_target_that_fails_in_a_deleted_folder_is_errored(project, stored):
    project.suite("""
        import os, tempfile

        def build():
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                raise ValueError("no compiler")

        suite = define_eval(target=build, cases=[Case("a", expect=[no_error()])])
    """)
    done = project.gate(stored=stored)
    assert (done.code, done.statuses) == (1, {"a": "errored"}), done.output
    assert "in build" in done.output


def test_the_calls_of_a_seeded_conversation_are_not_the_targets(project):
    project.suite("""
        def turn(name):
            call = {"id": name, "function": {"name": name, "arguments": "{}"}}
            result = {"role": "tool", "tool_call_id": name, "content": "done"}
            return [{"role": "assistant", "tool_calls": [call]}, result]

        def chat(messages, system, new):
            conversation = [{"role": "system", "content": "Help."}] * system + messages
            for name in new:
                conversation += turn(name)
                record_messages(conversation)
            record_messages(conversation)

        def case(name, system, new, made):
            return Case(
                name,
                variables={"system": system, "new": new},
                messages=[*turn("refund"), {"role": "user", "content": "And now?"}],
                expect=[tool_calls([{"name": each} for each in made], ordered=True)],
            )

        suite = define_eval(target=chat, cases=[
            case("continued", 0, ["find", "send"], made=["find", "send"]),
            case("prompted", 1, ["refund"], made=["refund"]),
            case("only a log", 0, [], made=["refund"]),
        ])
    """)
    done = project.gate()
    assert done.code == 0, done.output


def test_a_recorded_tool_call_is_counted_or_refused_but_never_missed(project):
    call = {"name": "rm", "args": {}, "id": "1"}
    counted = {
        "bedrock": {"role": "assistant", "content": [{"toolUse": {"name": "rm"}}]},
        "mcp": {"type": "mcp_call", "id": "1", "name": "rm", "arguments": "{}", "output": "ok"},
        "shell": {"type": "shell_call", "call_id": "1", "action": {}},
        "invalid": {"type": "ai", "content": "", "invalid_tool_calls": [call | {"args": "{"}]},
    }
    refused = {
        "vercel": {"role": "assistant", "content": [{"type": "tool-call", "toolName": "rm"}]},
        "invocations": {"role": "assistant", "toolInvocations": [{"toolName": "rm"}]},
        "camel": {"role": "assistant", "toolCalls": [{"function": {"name": "rm"}}]},
        "dumped": {"type": "ai", "data": {"tool_calls": [call]}},
        "serialized": {"type": "constructor", "kwargs": {"tool_calls": [call]}},
    }
    no_call = {
        "openai": {"role": "assistant", "content": "tool_call", "tool_calls": None},
        "anthropic": {"role": "assistant", "usage": {"server_tool_use": {"searches": 0}}},
        "langchain": {"type": "ai", "content": "", "tool_calls": [], "invalid_tool_calls": []},
    }
    project.suite(f"""
        messages = {counted | refused | no_call!r}
        suite = define_eval(
            name="s",
            target=lambda message: record_messages([message]),
            graders=[used_no_tools()],
            cases=[Case(name, variables={{"message": m}}) for name, m in messages.items()],
        )
    """)
    assert project.gate().statuses == (
        dict.fromkeys(counted, "failed")
        | dict.fromkeys(refused, "errored")
        | dict.fromkeys(no_call, "passed")
    )


def test_a_stream_is_graded_as_its_text_or_not_at_all(project):
    project.suite("""
        STREAMS = {
            "events": [{"delta": "ca"}, {"delta": "fé"}],
            "bytes": [b"caf\\xc3", b"\\xa9"],
            "mixed": ["ca", None, "fé", {"tokens": 2}],
        }
        suite = define_eval(
            name="s",
            target=lambda kind: iter(STREAMS[kind]),
            graders=[not_contains("café")],
            cases=[Case(kind, variables={"kind": kind}) for kind in STREAMS],
        )
    """)
    done = project.gate()
    assert done.statuses == {"events": "errored", "bytes": "failed", "mixed": "failed"}
    assert "Yield the text" in done.cases["events"]["error"]


@pytest.mark.slow
def test_a_pydantic_field_as_a_default_gives_its_value(project, provider):
    asked = Say(calls=[("search", {"query": "x"}), ("search", {})])
    provider.script(lambda call: " ".join(call.tool_results) or asked)
    project.suite("""
        from pydantic import Field

        def search(query: str = Field(), n: int = Field(3), tags=Field(default_factory=list)):
            return f"{query} {n} {tags}"

        agent = define_agent(name="a", model="openai:m", tools=[search])
        expect = [contains("x 3 []"), contains("needs the argument 'query'")]
        cases = [Case("a", variables={"message": "hi"}, expect=expect)]
        suite = define_eval(target=agent, cases=cases)
    """)
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
