"""Writes a stored run as a conversation, with the prompts that were kept."""

from collections.abc import Iterator

from evalgate.schema.captured import user_turn
from evalgate.schema.conversation import spoken_text, tool_events
from evalgate.schema.jsonvalue import JsonObject, as_text, objects_in, readable
from evalgate.schema.results import RunDetail, RunResult
from evalgate.schema.run import Step, ToolCall


def conversation_lines(result: RunResult) -> Iterator[str]:
    """List what the case gave, each turn of the run, and then what models were asked."""
    detail = result.detail or RunDetail()
    yield from _turn_by_turn(result, detail) if detail.turns else _one_exchange(detail)
    for word, fault in (("error", result.error), ("undecided", result.undecided)):
        if fault:
            yield _said(word, fault)
    for number, prompt in enumerate(prompts_of(detail), 1):
        place = f" in the step {prompt['step']}" if "step" in prompt else ""
        follows = ", which continues the last" if prompt.get("continues") else ""
        yield f"  prompt {number}{place} to {prompt.get('model')}{follows}"
        system = [{"role": "system", "content": prompt["system"]}] if prompt.get("system") else []
        reply = [{"role": "reply", "content": prompt["reply"]}] if prompt.get("reply") else []
        for message in (*system, *objects_in(prompt.get("messages")), *reply):
            yield from (f"  {line}".replace("\n", "\n  ") for line in _message(message))


def _turn_by_turn(result: RunResult, detail: RunDetail) -> Iterator[str]:
    if detail.input.variables:
        yield _said("variables", readable(detail.input.variables))
    for message in detail.input.messages:
        yield from _message(message)
    run = result.to_run()
    for number, turn in enumerate(detail.turns, 1):
        yield f"  turn {number}"
        lines = [_said("simulated user" if turn.simulated else "user", turn.message)]
        lines += (line for call in run.for_turn(number).tool_calls for line in _call(call))
        if turn.finished or turn.reply:
            lines.append(_said("assistant", turn.reply))
        yield from (f"  {line}".replace("\n", "\n  ") for line in lines)
    in_turns = {index for turn in detail.turns for index in turn.tool_calls}
    if others := [call for index, call in enumerate(detail.tool_calls) if index not in in_turns]:
        yield "  in no one turn"
        yield from (f"  {line}".replace("\n", "\n  ") for call in others for line in _call(call))


def _one_exchange(detail: RunDetail) -> Iterator[str]:
    turns = detail.transcript
    given = detail.input.variables
    opening = detail.input.messages
    if not opening and not (turns and turns[0].get("role") == "user"):
        opening = user_turn(given if isinstance(given, dict) else {"input": given})
    elif given:
        yield _said("variables", readable(given))
    if opening and turns and spoken_text(opening[-1]) == turns[0].get("content"):
        turns = turns[1:]
    for message in opening:
        yield from _message(message)
    # When a tool was called is not known by turn, so the calls go before the last reply.
    has_last_reply = bool(turns) and turns[-1].get("role") == "assistant"
    for turn in turns[: len(turns) - has_last_reply]:
        yield from _message(turn)
    spans: list[Step | ToolCall] = [*detail.steps, *detail.tool_calls]
    for span in sorted(spans, key=lambda span: span.position):
        if isinstance(span, ToolCall):
            yield from _call(span)
        elif span.type == "prompt" and not turns and span.output not in (None, "", detail.output):
            yield _said(f"assistant ({span.name})", span.output)
    if has_last_reply:
        yield from _message(turns[-1])
    if detail.output and not (has_last_reply and turns[-1].get("content") == detail.output.strip()):
        yield _said("output" if has_last_reply else "assistant", detail.output)


def prompts_of(detail: RunDetail) -> list[JsonObject]:
    """List the prompts of the run's model steps, and then those of the app's own SDK."""
    steps = (step for step in detail.steps if _has_prompt(step))
    return [*({**s.input, "step": s.name, "reply": s.output} for s in steps), *detail.prompts]


def _has_prompt(step: Step) -> bool:
    return step.type == "prompt" and isinstance(step.input, dict) and "messages" in step.input


def _message(message: JsonObject) -> Iterator[str]:
    role = str(message.get("role") or "message")
    if role not in ("tool", "function") and (text := spoken_text(message)):
        yield _said(role, text)
    for event in tool_events(message):
        if isinstance(event, ToolCall):
            yield from _call(event)
        else:
            yield _said("tool error" if event.is_error else "tool result", event.output)


def _call(call: ToolCall) -> Iterator[str]:
    yield _said("tool call", f"{call.name} {as_text(call.args)}")
    if call.error is not None:
        yield _said("tool error", call.error)
    elif call.output is not None:
        yield _said("tool result", call.output)


def _said(who: str, what: object) -> str:
    return f"  {who}: {as_text(what)}".rstrip("\n").replace("\n", "\n    ")
