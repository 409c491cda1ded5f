"""Agents, flows and HTTP services over several turns."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.provider import MODELS, Raw, Say

from evalgate import DefinitionError, define_agent, define_flow, flow, load_cases
from evalgate.definitions.case import case_input

DESK = f"""
@tool
def look_up(order: int) -> str:
    return f"order {{order}} shipped"

MODELS = {MODELS!r}
MODEL = MODELS["openai"]
"""
ORDERS = (
    DESK
    + """
def turns(*results):
    return [
        Turn("Order 1?", expect=[contains(results[0]), called_tool("look_up", args={"order": 1})]),
        Turn("Order 2?", expect=[contains(results[1]), max_tool_calls(1)]),
        Turn("Thanks", expect=[used_no_tools(), contains(" | ".join(results))]),
    ]

agent = define_agent(name="desk", model=MODEL, tools=[look_up], max_turns=2)
step = {"type": "prompt", "model": MODEL, "tools": [look_up], "prompt": "{{message}}"}
targets = [
    agent,
    define_flow(name="prompted", steps=[step]),
    define_flow(name="placed", steps=[step | {"previousMessages": "{{messages}}"}]),
    define_flow(name="wrapped", steps=[
        {"type": "execute-agent", "agent": agent, "outputVariable": "said"},
        {"type": "template", "template": "Desk: {{said}}"},
    ]),
]
mocks = [{"toolName": "look_up", "output": text} for text in ("lost", "late")]
suites = [
    define_eval(target=target, recorded_tool_mode="continue", cases=[
        Case(f"{target.name} real", turns=turns("order 1 shipped", "order 2 shipped")),
        Case(f"{target.name} mocked", turns=turns("lost", "late"), tool_mocks=mocks),
    ])
    for target in targets
]
"""
)


def look_up_orders(call):
    last = call.body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("Order"):
        return Say(calls=[("look_up", {"order": int(last["content"][6])})])
    return " | ".join(call.tool_results)


def said(call):
    return [(message["role"], message["content"]) for message in call.body["messages"]]


@pytest.mark.slow
def test_agents_and_declared_flows_remember_their_tool_calls_and_replay(project, provider):
    provider.script(look_up_orders)
    project.suite(ORDERS)

    recorded = project.gate("--record", "recordings", env=provider.env("openai"))

    assert (recorded.code, len(recorded.cases)) == (0, 8), recorded.output
    roles = {tuple(role for role, _ in said(c)) for c in provider.calls if "Thanks" in c.text}
    assert roles == {("user", "assistant", "tool", "assistant") * 2 + ("user",)}
    provider.script([])
    replayed = project.gate("--replay", "recordings", stored=True, env=provider.env("openai"))
    assert replayed.code == 0, replayed.output


BY_NAME = """
import evalgate

def define_eval(target, **options):
    globals()[f"target {target.name}"] = target
    return evalgate.define_eval(target={target.type: target.name}, **options)
"""


@pytest.mark.slow
def test_a_server_holds_the_conversations(project, provider, serve, service):
    provider.script(look_up_orders)
    project.suite(BY_NAME + ORDERS + SCORING + SERVICES)
    server = serve(apps=["smoke_eval"], env=project.env | provider.env("openai"))
    here = project.gate(env=provider.env("openai")).statuses

    # Only the server has the provider's key and the service's address.
    only_here = {"EVALGATE_API_KEY": server.key, "URL": provider.url}
    there = project.gate("--url", server.url, "--deployed", stored=True, env=only_here)

    assert there.code == 1, there.output
    assert there.statuses == here
    assert [*here.values()].count("passed") == 15


@pytest.mark.slow
def test_an_answers_own_blocks_are_sent_back_unchanged(project, provider):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed-1"}
    blocks = [thought, {"type": "text", "text": "One"}]
    parts = [{"text": "One", "thoughtSignature": "signed-2"}]
    turn = {"role": "assistant", "content": "One", "reasoning_details": [{"data": "signed-3"}]}
    replies = {
        "anthropic": {"content": blocks, "stop_reason": "end_turn"},
        "google": {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]},
        "openai": {"choices": [{"message": turn, "finish_reason": "stop"}]},
    }
    provider.script(lambda call: Raw(replies[call.protocol]))
    project.suite(
        DESK
        + """
history = [{"role": "user", "content": "Before"}, {"role": "assistant", "content": "Noted"}]
suites = [
    define_eval(
        target=define_agent(name=name, model=model, system_prompt="Serve {{shop}}."),
        cases=[Case(name, variables={"shop": "Acme"}, messages=history, turns=["Hi", "More"])],
        graders=[contains("One")],
    )
    for name, model in MODELS.items()
]
"""
    )

    done = project.gate(env=provider.env())

    assert done.code == 0, done.output
    last = {call.protocol: call for call in provider.calls}
    assert last["anthropic"].body["messages"][3]["content"] == blocks
    assert last["google"].body["contents"][3]["parts"] == parts
    assert last["openai"].body["messages"][4] == turn
    for call in last.values():
        assert call.text.split("\n") == ["Serve Acme.", "Before", "Noted", "Hi", "One", "More"]


@pytest.mark.slow
def test_each_model_step_continues_the_conversation_as_it_knows_it(project, provider):
    provider.script(lambda call: f"{call.model} {len(call.body['messages'])}")
    project.suite("""
        def prompt(name, text):
            config = {"model": f"openai:{name}", "prompt": text, "outputVariable": name}
            return {"type": "prompt", "name": name, **config}

        steps = [
            prompt("team", "Classify: {{message}}"),
            prompt("mood", "Name the mood."),
            {"type": "template", "template": "{{message}}!", "outputVariable": "loud"},
            prompt("reply", "As {{team}}: {{loud}}"),
        ]
        ids = ["team:1", "mood:1", "reply:1"]
        again = check(lambda run: [s.id for s in run.steps if s.type == "prompt"] == ids)
        suite = define_eval(
            target=define_flow(name="desk", steps=steps),
            cases=[Case("two", turns=["A", Turn("B", expect=[again])])],
        )
    """)

    done = project.gate(env=provider.env("openai"))

    assert done.code == 0, done.output
    replied = ("assistant", "reply 1")
    assert [*map(said, provider.calls[3:])] == [
        [("user", "A"), replied, ("user", "Classify: B")],
        [("user", "A"), replied, ("user", "B"), ("user", "Name the mood.")],
        [("user", "As team 1: A!"), replied, ("user", "As team 3: B!")],
    ]


@pytest.mark.slow
def test_a_flow_that_rewrites_the_messages_sends_its_own(project, provider):
    provider.script("OK")
    project.suite("""
        steps = [
            {"type": "set-variable", "variableName": "messages", "value": ["{{messages[0]}}"]},
            {"type": "prompt", "model": "openai:a", "previousMessages": "{{messages}}",
             "prompt": "Now: {{message}}"},
        ]
        case = Case("trimmed", turns=["A", "B", "C"], expect=[no_error()])
        suite = define_eval(target=define_flow(name="desk", steps=steps), cases=[case])
    """)

    done = project.gate(env=provider.env("openai"))

    assert done.code == 0, done.output
    assert said(provider.calls[-1]) == [("user", "A"), ("user", "Now: C")]


@pytest.mark.slow
def test_a_saved_conversation_is_exported_as_it_was_written(project):
    turns = ["Hi", {"message": "no", "expect": [{"kind": "contains", "value": "NO"}]}]
    project.write("cases.jsonl", json.dumps({"name": "two", "turns": turns}))
    project.suite("""
        def loud(message):
            return message.upper()

        suite = define_eval(name="loud", target=loud, cases=load_cases("cases.jsonl"))
    """)
    assert project.gate(stored=True).code == 0

    done = project.cli("suites", "export", "--all", "loud", "out.yaml")

    assert done.code == 0, done.output
    (exported,), (written,) = (load_cases(project.root / n) for n in ("out.yaml", "cases.jsonl"))
    assert case_input(exported) == case_input(written)


SCORING = """
@flow("shout")
async def shout(ctx, message, messages, session_id):
    data = ctx.event.data
    assert data == {"message": message, "messages": messages, "session_id": session_id}
    loud = await ctx.step.run("upper", str.upper, message)
    if "skip" not in message:
        await ctx.step.run("audit", len, messages)
    await ctx.asserts.used_step("audit")
    await ctx.asserts.equals(loud)
    await ctx.score("length", len(message))
    await ctx.score("length", 99)
    return loud

wrong, right = Turn("a", expected="B"), Turn("b", expected="B")
scoring = define_eval(target=shout, graders=[no_error()], cases=[
    Case("fresh", expected="CCC", turns=[
        Turn("a", expect=[contains("A"), scored("length", at_least=1)]),
        Turn("ccc", expect=[contains("CCC"), scored("length", at_least=3)]),
    ]),
    Case("short first", turns=["a", "ccc"], expect=[scored("length", at_least=2)]),
    Case("wrong first", turns=[wrong, right]),
    Case("wrong first, scored", turns=[wrong, right], expect=[scored("match")]),
    Case("scored later", turns=[wrong, Turn("b", expected="B", expect=[scored("match")])]),
    Case("waived", turns=[Turn("a", expected="B", expect=[scored("match", at_least=0)]), right]),
    Case("step skipped", turns=["a", "skip"]),
])
"""


@pytest.mark.slow
def test_a_flows_steps_scores_and_assertions_are_each_turns_own(project):
    project.suite(
        SCORING
        + """
@flow("echo")
async def echo(ctx):
    await ctx.score("length", len(ctx.event.data["message"]))

measured = define_eval(
    target=echo,
    cases=[Case("averaged", turns=["a", "ccc"], expect=[no_error()])],
    thresholds=[mean("length").at_least(2)],
)
"""
    )

    done = project.gate(stored=True)

    misses = {
        name: [(o["kind"], o.get("turn")) for o in case["outcomes"] if not o["passed"]]
        for name, case in done.cases.items()
    }
    assert misses == {
        "fresh": [],
        "short first": [("scored", None)],
        "wrong first": [("assert", 1)],
        "wrong first, scored": [("scored", None)],
        "scored later": [("assert", 1)],
        "waived": [],
        "step skipped": [("assert", 2)],
        "averaged": [],
    }, done.output
    assert "but in turn 1 it is 1" in done.output
    assert done.report["suites"][1]["thresholds"][0]["value"] == 2


@flow("deaf")
async def deaf(ctx, question="Hi"):
    return ctx.event.data.get("question")


def declared(**step):
    return define_flow(name="declared", steps=[step])


@pytest.mark.parametrize(
    ("target", "variables", "cause"),
    [
        (deaf, {}, "could not receive a turn"),
        (declared(type="template", template="{{q}}"), {"q": "Hi"}, "could not receive the turns"),
        (declared(type="prompt", model="openai:a", prompt="{{input}}"), {}, "is {{message}}"),
        (define_agent(name="a", model="openai:a"), {"input": "Hi"}, "Make it the first turn"),
        (define_agent(name="a", model="openai:a", system_prompt="{{shop}}"), {}, "'shop'"),
    ],
)
def test_a_target_that_cannot_take_the_turns_is_refused(target, variables, cause):
    with pytest.raises(DefinitionError) as refused:
        target.check_turns(variables, [])
    assert cause in str(refused.value)


class Handler(BaseHTTPRequestHandler):
    """Calls one tool a turn, and reports the new messages, or all with or without old calls."""

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, sent))
        text = sent.get("q") or sent["messages"][-1]["content"]
        call = {"id": "1", "function": {"name": "find", "arguments": json.dumps({"q": text})}}
        new = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "found"},
            {"role": "assistant", "content": f"Re: {text}"},
        ]
        kept = self.server.sessions.setdefault(sent.get("sessionId"), [])
        kept += [{"role": "user", "content": text}, *new]
        log = {"/echo": sent.get("messages", []) + new, "/kept": kept}.get(self.path, new)
        content = json.dumps({"answer": f"Re: {text}", "log": log}).encode()
        self.send_response(200)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


class Service(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def service(project):
    with Service(("127.0.0.1", 0), Handler) as server:
        server.seen, server.sessions = [], {}
        project.env |= {"URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


SERVICES = """
import base64, os, uuid

def served_at(path, body=None):
    target = http_target(
        path, f"{os.environ['URL']}/{path}", body=body, output="answer", messages="log"
    )
    turns = [Turn(text, expect=[called_tool("find", times=1)]) for text in ("yes", "no", "yes")]
    case = Case(path, variables={"shop": 1}, turns=turns, expect=[called_tool("find", times=3)])
    return define_eval(target=target, cases=[case])

def packed(variables, messages):
    return {"q": base64.b64encode(variables["message"].encode()).decode(), "id": uuid.uuid4().hex}

served = [
    *map(served_at, ["new", "echo", "kept"]),
    served_at("own", lambda v, messages, session_id: {"q": v["message"], "thread": session_id}),
    served_at("packed", packed),
]
"""


def test_a_service_gets_each_turn_and_its_calls_land_there(project, service):
    project.suite(SERVICES)

    done = project.gate("--repeats", 2)

    assert (done.code, len(done.cases)) == (0, 5), done.output
    new, own, packed = (
        [sent for path, sent in service.seen if path == f"/{name}"]
        for name in ("new", "own", "packed")
    )
    assert len({sent["sessionId"] for sent in new}) == len({sent["thread"] for sent in own}) == 2
    second = [sent for sent in new if sent["sessionId"] == new[0]["sessionId"]][1]
    assert second == {
        "variables": {"shop": 1},
        "messages": [
            {"role": "user", "content": "yes"},
            {"role": "assistant", "content": "Re: yes"},
            {"role": "user", "content": "no"},
        ],
        "sessionId": new[0]["sessionId"],
    }
    assert sorted(base64.b64decode(sent["q"]) for sent in packed) == [b"no"] * 2 + [b"yes"] * 4


@pytest.mark.parametrize(
    ("body", "cause", "requests"),
    [
        ('{"q": m[0]["content"], "id": uuid.uuid4().hex}', "turn 2 leaves its message out", 1),
        ('{"q": v["question"]}', "body= needs 'question'", 0),
    ],
)
def test_a_body_that_leaves_the_turn_out_is_exit_2(project, service, body, cause, requests):
    project.suite(f"""
        import os, uuid
        target = http_target("desk", os.environ["URL"], body=lambda v, m: {body})
        suite = define_eval(target=target, graders=[no_error()], cases=[
            Case("two", turns=["Is it not late?", "no"])
        ])
    """)

    done = project.gate()

    assert done.code == 2, done.output
    assert cause in done.output
    assert len(service.seen) == requests
