"""Counts each model call and tool call of a trace once, however many spans describe it."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from evalgate.otel.conventions import Operation, describe
from evalgate.otel.spans import Span, in_tree_order
from evalgate.schema.conversation import ToolResult, answer
from evalgate.schema.jsonvalue import Json, canonical
from evalgate.schema.run import ToolCall
from evalgate.tracing.tool_calls import arguments_agree

# JavaScript's SDK starts a span on a whole millisecond.
CLOCK_SLACK_NS = 1_000_000
_MODELS = ("prompt", "embedding")
_MODEL_FIELDS = ("name", "served_model", "provider", "tokens", "cost_usd", "finish", "prompt")
_ASKED_FOR_TOOLS = re.compile(r"tool|function")
_ANSWERED = re.compile(r"stop|end_turn|length|max_tokens|filter|refusal")
# Gemini's reason is "stop" whether or not it asked for a tool.
_SILENT_FINISH = re.compile(r"gemini|gcp|vertex|google|ollama", re.IGNORECASE)
# How pydantic-ai asks for structured output.
_NOT_A_TOOL = "final_result"


@dataclass(slots=True, eq=False)
class Call:
    """A tool call, with the model call that asked for it and the span that ran it."""

    record: ToolCall
    asked_by: Operation | None = None
    ran: Operation | None = None
    has_result: bool = False


@dataclass(slots=True)
class Calls:
    # By the start of what asked for each, or else of what ran it.
    tools: list[Call] = field(default_factory=list)
    # The model calls that may have asked for tools of which no span gives the name.
    unnamed: list[Operation] = field(default_factory=list)


def operations_of(spans: Sequence[Span]) -> list[Operation]:
    """Describe a trace in tree order, and mark the spans that repeat another's call."""
    by_id: dict[str | None, Operation] = {}
    for span in in_tree_order(spans):
        made = by_id[span.span_id] = describe(span)
        made.parent = by_id.get(span.parent_id)
    operations = list(by_id.values())
    _merge_models(operations)
    _merge_tools(operations)
    return operations


def own(operations: Iterable[Operation], *kinds: str) -> list[Operation]:
    """List the calls of these kinds, each once, by their start."""
    found = (each for each in operations if each.kind in kinds and not each.same_as)
    return sorted(found, key=lambda each: (each.span.start_ns, each.span.end_ns))


def _merge_models(operations: list[Operation]) -> None:
    """Let the innermost span of a model call stand for it, with what those around it add."""
    # For each span, at most two of the calls that were answered inside it and two that failed.
    inside: defaultdict[Operation | None, list[Operation]] = defaultdict(list)
    has_calls: set[Operation | None] = set()
    for each in reversed(operations):
        calls = inside.pop(each, [])
        if each.kind == "agent" and each not in has_calls and each.tokens:
            each.kind = "prompt"  # Its models' calls have no spans of their own.
        if each.kind in _MODELS:
            alike = [call for call in calls if call.kind == each.kind]
            answered = [call for call in alike if not call.error] or alike
            if len(answered) == 1:
                _absorb_model(answered[0], each)
            elif answered:
                each.kind = "chain"
            calls = alike or [each]
        if each.kind in _MODELS or each in has_calls:
            has_calls.add(each.parent)
        # The models that a tool or an agent calls are other calls.
        if each.kind not in ("tool", "agent"):
            kept = inside[each.parent]
            for call in calls:
                if sum((c.kind, not c.error) == (call.kind, not call.error) for c in kept) < 2:
                    kept.append(call)
    models = own(operations, *_MODELS)
    for outer, inner in _twins(models, lambda call: call.tokens and call.tokens[:2]):
        _absorb_model(inner, outer)


def _absorb_model(call: Operation, outer: Operation) -> None:
    outer.same_as = call
    for name in _MODEL_FIELDS:
        setattr(call, name, getattr(call, name) or getattr(outer, name))
    if _detail(outer) > _detail(call):
        call.reply = outer.reply


def _detail(call: Operation) -> tuple[int, int, bool]:
    asked = asked_for(call)
    return len(asked), sum(each.args is not None for each in asked), call.text is not None


def _twins(
    calls: list[Operation], key: Callable[[Operation], Hashable]
) -> Iterable[tuple[Operation, Operation]]:
    """Find calls that two instrumentations each saw, with neither span the other's ancestor."""
    latest: dict[Hashable, Operation] = {}
    for call in calls:
        if (mark := key(call)) is None:
            continue
        other = latest.pop(mark, None)
        if (
            other
            and other.span.scope != call.span.scope
            and other.span.resource.get("service.name") == call.span.resource.get("service.name")
            and call.span.end_ns <= other.span.end_ns
        ):
            yield other, call
        else:
            latest[mark] = call


def _merge_tools(operations: list[Operation]) -> None:
    """Let the outermost span of a tool call stand for it, as a client's does for its server's."""
    around: dict[Operation | None, Operation | None] = {}
    for each in operations:
        outer = around.get(each.parent)
        if each.kind == "tool" and outer and _is_same_call(outer, each):
            _absorb_tool(outer, each)
        elif each.kind in ("tool", "prompt", "agent"):
            outer = each if each.kind == "tool" else None
        around[each] = outer
    tools = own(operations, "tool")
    for outer, inner in _twins(tools, lambda tool: tool.call_id and (tool.name, tool.call_id)):
        _absorb_tool(outer, inner)


def _is_same_call(outer: Operation, inner: Operation) -> bool:
    if outer.name != inner.name:
        return False
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    return _may_agree(outer.input, inner.input)


def _may_agree(asked: Json, ran: Json) -> bool:
    return not (isinstance(asked, dict) and isinstance(ran, dict)) or arguments_agree(asked, ran)


def _absorb_tool(call: Operation, inner: Operation) -> None:
    inner.same_as = call
    call.call_id = call.call_id or inner.call_id
    if not isinstance(call.input, dict) and inner.input is not None:
        call.input = inner.input
    call.output = inner.output if call.output is None else call.output


def asked_for(model: Operation) -> list[ToolCall]:
    return [call for message in model.reply or () for call in message.calls]


def tool_calls_of(operations: list[Operation]) -> Calls:
    """Pair the calls that models asked for with the spans that ran them, and find their results."""
    models, tools = own(operations, "prompt"), own(operations, "tool")
    asked = {
        model: [Call(each, model) for each in asked_for(model) if each.name] for model in models
    }
    calls = [call for each in asked.values() for call in each]
    unasked = _pair(calls, tools)
    _answer(asked)
    calls = [call for call in calls if call.ran or call.record.name != _NOT_A_TOOL]
    calls += (Call(ToolCall(tool.name), ran=tool) for tool in unasked if tool.name)
    for call in calls:
        if ran := call.ran:
            _take_from_span(call, ran)
    unnamed = _unaccounted(models, unasked, has_tool_spans=bool(tools))
    return Calls(calls, unnamed + [tool for tool in unasked if not tool.name])


def _pair(calls: list[Call], tools: list[Operation]) -> list[Operation]:
    """Give each call its span: by id, else by arguments, else by name. Return the other spans."""
    keys: list[Callable[[str, str | None, Json], Hashable]] = [
        lambda name, call_id, _: call_id and (name, call_id),
        lambda name, _, args: (name, canonical(args)) if isinstance(args, dict) else None,
        lambda name, _, __: name,
    ]
    for key in keys:
        waiting: defaultdict[Hashable, deque[Call]] = defaultdict(deque)
        for call in calls:
            if not call.ran:
                waiting[key(call.record.name, call.record.id, call.record.args)].append(call)
        waiting.pop(None, None)
        rest = []
        for tool in tools:
            queue = waiting.get(key(tool.name, tool.call_id, tool.input))
            if queue and (key is not keys[-1] or _may_have_run(queue[0].record, tool)):
                queue.popleft().ran = tool
            else:
                rest.append(tool)
        tools = rest
    return tools


def _may_have_run(asked: ToolCall, tool: Operation) -> bool:
    return not (asked.id and tool.call_id) and _may_agree(asked.args, tool.input)


def _answer(asked: dict[Operation, list[Call]]) -> None:
    """Give calls the results that later prompts hold, since a tool may have no span."""
    waiting: dict[str | None, deque[Call]] = {}

    def take(results: Iterable[ToolResult]) -> None:
        for result in results:
            if queue := waiting.get(result.call_id):
                call = queue.popleft()
                answer(call.record, result)
                call.has_result = True

    for model, calls in asked.items():
        prompt = model.prompt or []
        # Ids may be used again, so only the results after the last request for tools count.
        start = max((at for at, each in enumerate(prompt) if each.calls), default=0)
        take(result for each in prompt[start:] for result in each.results)
        waiting.update((call.record.id, deque()) for call in calls)
        for call in calls:
            waiting[call.record.id].append(call)
        take(result for each in model.reply or () for result in each.results)


def _take_from_span(call: Call, ran: Operation) -> None:
    record = call.record
    record.id = record.id or ran.call_id
    if isinstance(ran.input, dict):
        record.args = ran.input | (record.args if isinstance(record.args, dict) else {})
    elif record.args is None:
        record.args = ran.input
    if ran.error:
        record.output, record.error = None, ran.error
    elif ran.output is not None:
        record.output = ran.output
    call.has_result |= bool(ran.error) or ran.output is not None


def _unaccounted(
    models: list[Operation], unasked: list[Operation], *, has_tool_spans: bool
) -> list[Operation]:
    """List the model calls whose requests for tools are hidden, and that no tool span follows."""
    unnamed, starts = [], deque(tool.span.start_ns for tool in unasked)
    for model, following in pairwise([*models, None]):
        if not model or model.error:
            continue
        asked = asked_for(model)
        wants_tools = bool(_ASKED_FOR_TOOLS.search(model.finish))
        hidden = sum(not call.name for call in asked) or int(wants_tools and not asked)
        while starts and starts[0] < model.span.start_ns - CLOCK_SLACK_NS:
            starts.popleft()
        while hidden and starts:
            if following and starts[0] > following.span.start_ns + CLOCK_SLACK_NS:
                break
            starts.popleft()
            hidden -= 1
        is_silent = _SILENT_FINISH.search(f"{model.provider} {model.name}"[:200])
        only_answered = not (wants_tools or is_silent) and _ANSWERED.search(model.finish)
        shows_reply = any(each.has_parts for each in model.reply or ()) and not model.span.dropped
        if hidden or not (only_answered or shows_reply or has_tool_spans):
            unnamed.append(model)
    return unnamed
