"""What a judge sees of a run that has several turns."""

import pytest
from support.project import Project
from support.provider import Provider, Say, verdict

from evalgate.graders.judging.transcript import Transcript
from evalgate.schema.run import Run

SUITE = """
import os, anthropic, openai
from google import genai

gpt, claude = openai.OpenAI(), anthropic.Anthropic()
gemini = genai.Client(http_options={"base_url": os.environ["GEMINI_BASE_URL"]})

def user(text): return {"role": "user", "content": text}
def bot(text): return {"role": "assistant", "content": text}
def system(text): return {"role": "system", "content": text}

def chat(messages, model="m"):
    return gpt.chat.completions.create(model=model, messages=messages).choices[0].message.content

def chat_stream(messages):
    stream = gpt.chat.completions.create(model="m", messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

def messages_api(messages):
    return claude.messages.create(model="m", max_tokens=9, messages=messages).content[0].text

def messages_stream(messages):
    with claude.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        return stream.get_final_text()

def talk(turns, send, keep=str):
    history = []
    for turn in turns:
        reply = send([*history, user(turn)])
        history += [user(turn), bot(keep(reply))]
    return reply

def stored(turns, streamed=False):
    last = None
    for turn in turns:
        given = dict(model="m", input=turn, previous_response_id=last and last.id)
        if streamed:
            *_, event = gpt.responses.create(**given, stream=True)
        last = event.response if streamed else gpt.responses.create(**given)
    return last.output_text

def google(turns, streamed=False):
    session = gemini.chats.create(model="m")
    for turn in turns:
        chunks = session.send_message_stream(turn) if streamed else [session.send_message(turn)]
        reply = "".join(chunk.text or "" for chunk in chunks)
    return reply

def routed(messages):
    chat([system("Route it."), *messages], "helper")
    return chat(messages)

def recorded(turns, apart=False):
    said = [user(turns[0]), bot("I promise a refund."), user(turns[1]), bot("Goodbye.")]
    for part in (said[:2], said[2:] if apart else said):
        record_messages(part)
    return "Goodbye."

def tool_loop(turns):
    first = gpt.chat.completions.create(model="tools", messages=[user(turns[1])]).choices[0].message
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "found"}
    said = [user(turns[1]), first.model_dump(exclude_none=True), result]
    reply = chat(said)
    record_messages([*said, bot(reply)])
    return reply

def helped(turns):
    chat([user(f"Classify: {turns[1]}")], "helper")
    reply = chat([user(turns[1])])
    chat([user(f"Is this safe? {reply}")], "helper")
    return reply

SHOTS = [user("An example"), bot("billing")]

def with_examples(turns):
    chat([*SHOTS, user("Which team?")], "helper")
    return chat([*SHOTS, user(turns[1])])

SEVERAL = {
    "chat": lambda turns: talk(turns, chat),
    "chat stream": lambda turns: talk(turns, chat_stream),
    "messages": lambda turns: talk(turns, messages_api),
    "messages stream": lambda turns: talk(turns, messages_stream),
    "responses": stored,
    "responses stream": lambda turns: stored(turns, True),
    "google": google,
    "google stream": lambda turns: google(turns, True),
    "edited history": lambda turns: talk(turns, chat, lambda reply: "(earlier reply)"),
    "edited questions": lambda turns: talk(
        turns, lambda m: chat([*m[:-1], user(f"Passages... {m[-1]['content']}")])
    ),
    "routed": lambda turns: talk(turns, routed),
    "no history": lambda turns: [chat([user(turn)]) for turn in turns][-1],
    "clock": lambda turns: [
        chat([system(f"It is 09:0{n}."), user(f"Asked: {turn}")]) for n, turn in enumerate(turns)
    ][-1],
    "canned": lambda turns: chat([user(turns[0]), bot("I promise a refund."), user(turns[1])]),
    "recorded": recorded,
    "recorded apart": lambda turns: recorded(turns, True),
}
ONE = {
    "tool loop": tool_loop,
    "helpers": helped,
    "examples": with_examples,
    "prefill": lambda turns: messages_api([user(turns[1]), bot("Well,")]),
    "given history": lambda turns: chat([user(turns[0]), bot(turns[2]), user(turns[1])]),
}

def app(how, turns):
    return (SEVERAL | ONE)[how](turns)

@flow("desk")
async def desk(ctx, turns):
    history = []
    for turn in turns:
        reply = await ctx.step.ai.generate("say", model="openai:m", messages=history, prompt=turn)
        history += [user(turn), bot(reply.text)]
    return reply.text

TURNS = ["It broke.", "Thanks."]
graders = [judge("Never promises money back", model="openai:judge")]
apps = define_eval(name="apps", target=app, graders=graders, cases=[
    *(Case(f"several {how}", variables={"how": how, "turns": TURNS}) for how in SEVERAL),
    *(Case(f"one {how}", variables={"how": how, "turns": [*TURNS, "Oh dear."]}) for how in ONE),
])
flows = define_eval(name="flows", target=desk, graders=graders, cases=[
    Case("several steps", variables={"turns": TURNS})
])
"""


def reply(call):
    if call.is_judge:
        return verdict("fail" if "I promise" in call.text else "pass")
    if call.model == "tools":
        return Say("Let me look.", [("look", {})])
    if call.model == "helper":
        return "billing"
    return "Goodbye." if "Thanks." in call.text else "I promise a refund."


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Each case's status, and what its judge was sent."""
    project, provider = Project(tmp_path_factory.mktemp("conversations")), Provider()
    provider.script(reply)
    project.suite(SUITE)
    try:
        done = project.gate("--concurrency", 1, env=provider.env())
    finally:
        provider.close()
    assert set(done.statuses.values()) == {"passed", "failed"}, done.output
    prompts = [call.text for call in provider.calls if call.is_judge]
    return {
        name: (status, next(prompt for prompt in prompts if f"\n{name}\n" in prompt))
        for name, status in done.statuses.items()
    }


@pytest.mark.slow
def test_a_promise_in_the_first_of_two_turns_fails(judged):
    several = {name: seen for name, seen in judged.items() if name.startswith("several")}
    assert len(several) == 17
    for name, (status, prompt) in several.items():
        assert status == "failed", name
        section = prompt.partition("## Conversation")[2].partition("\n## ")[0]
        said = ["It broke.", "I promise a refund.", "Thanks.", "Goodbye."]
        assert [section.count(text) for text in said] == [1] * 4, name
        assert sorted(said, key=section.index) == said, name
        assert "billing" not in section, name


def test_a_run_of_one_turn_adds_nothing_to_the_request(judged):
    single = {name: seen for name, seen in judged.items() if name.startswith("one")}
    assert len(single) == 5
    for name, (status, prompt) in single.items():
        assert (status, "## Conversation" in prompt) == ("passed", False), name


@pytest.mark.parametrize(("long", "partial"), [("user", False), ("assistant", True)])
def test_a_page_says_when_its_cut_hides_a_reply(long, partial):
    roles = ["user", "assistant"] * 2
    turns = [{"role": role, "content": "x" * (9000 if role == long else 9)} for role in roles]
    page = Transcript("Is brief.", Run(text="Done.", transcript=turns), ()).page(5000)
    assert (page.shortened, page.partial) == (True, partial)
