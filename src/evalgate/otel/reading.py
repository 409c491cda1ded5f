"""Turns the spans of a trace into a run. What they do not show is marked as unknown."""

from collections.abc import Iterator, Sequence

from evalgate.llm.names import family
from evalgate.llm.prices import Prices
from evalgate.otel.calls import Call, asked_for, operations_of, own, tool_calls_of
from evalgate.otel.conventions import Document, Operation
from evalgate.otel.failures import note_failures
from evalgate.otel.messages import Message, listed, word
from evalgate.otel.spans import BadSpans, Span, missing_parents
from evalgate.schema.conversation import Turn
from evalgate.schema.jsonvalue import as_text, strings_in
from evalgate.schema.limits import MAX_STEPS, MAX_TURNS
from evalgate.schema.run import Run, Step, ToolCall, Usage
from evalgate.schema.text import quote, shorten
from evalgate.schema.thinking import without_thinking
from evalgate.tracing.background.reach import ANY
from evalgate.tracing.transcript import Completion, Dialogue

__all__ = ["fill_run", "mark_incomplete", "missing_parents", "run_of"]

_EXPORT = (
    "Have the service export content: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY "
    "with OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental, no OPENINFERENCE_HIDE_*, or "
    "the AI SDK's recordInputs and recordOutputs."
)
_DROPPED = "Its SDK dropped attributes: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
_NO_CONVENTION = (
    "no span describes a model, an agent or a tool. Instrument the service with OpenTelemetry's "
    "GenAI instrumentations or OpenInference, or turn on the AI SDK's telemetry."
)
# Parts of the providers' names in spans, and ours.
_PROVIDERS = {
    "azure": "azure",
    "az.ai": "azure",
    "bedrock": "bedrock",
    "aws": "bedrock",
    "openrouter": "openrouter",
    "ollama": "ollama",
    "openai": "openai",
    "anthropic": "anthropic",
    "vertex": "vertex",
    "gemini": "google",
    "google": "google",
    "gcp": "google",
}
_LONGEST_MS = 1e12
_LONGEST_NAME = 200


def fill_run(
    run: Run,
    spans: Sequence[Span],
    prices: Prices | None = None,
    dialogue: Dialogue | None = None,
) -> None:
    """Give a run the steps, tool calls, context, conversation and usage of one trace.

    With a `dialogue`, the model calls join that, and its owner writes the transcript. A failed last
    model call sets `undecided` or `error`. Raises BadSpans for a cycle, and past the limits.
    """
    _fill(run, operations_of(spans), prices, dialogue)


def run_of(spans: Sequence[Span], prices: Prices | None = None) -> Run:
    """Make the run of a production trace, whose input and output are in its spans too."""
    operations, run = operations_of(spans), Run()
    _read_ends(run, operations)
    _fill(run, operations, prices, None)
    if roots := [each.span for each in operations if not each.parent]:
        began = roots[0].start_ns
        run.started_at = began / 1e9
        run.duration_ms = _ms(max(root.end_ns for root in roots) - began)
        run.app = word(roots[0].resource, "service.name") or None
    if not (run.error or run.undecided):
        run.error = next((shorten(root.error, 2000) for root in roots if root.error), None)
    sessions = (word(e.span.attributes, "gen_ai.conversation.id", "session.id") for e in operations)
    run.session_id = shorten(next(filter(None, sessions), "")) or None
    if missing := missing_parents(spans) & _gaps(operations):
        why = f"the trace is incomplete: span {min(missing)} never arrived"
        mark_incomplete(run, why)
        run.unknown |= {"output": why, "ending": why}
    return run


def _gaps(operations: list[Operation]) -> set[str | None]:
    """Find the absent parents that could be calls of a model, or of a tool that one asked for.

    The caller of another service may export elsewhere, as a proxy does. Before the first model
    call, it is neither.
    """
    first = min((call.span.start_ns for call in own(operations, "prompt")), default=-1)
    orphans = (each.span for each in operations if not each.parent)
    return {span.parent_id for span in orphans if not span.is_entry or span.start_ns > first}


def mark_incomplete(run: Run, why: str) -> None:
    """Note that spans may be missing, so that whatever rests on the trace is undecided."""
    run.has_trace = True
    run.missed_calls[ANY] = why
    run.unknown |= dict.fromkeys(("steps", "context", "ranking", "usage", "transcript"), why)
    if run.tokens is not None or run.cost_usd is not None:
        # The totals must not read as whole.
        run.usage.append(Usage(run.model or "unknown", None, None))


def _fill(
    run: Run, operations: list[Operation], prices: Prices | None, dialogue: Dialogue | None
) -> None:
    calls = tool_calls_of(operations)
    if len(calls.tools) > MAX_STEPS:
        raise BadSpans(f"the trace is past the limit of {MAX_STEPS:,} tool calls", 413)
    run.has_trace = True
    _add_entries(run, operations, calls.tools)
    _note_hidden_content(run, operations, calls.tools)
    for each in calls.unnamed[:1]:
        run.missed_calls[ANY] = (
            f"the span {quote(each.span.name)} does not show which tools were asked for. "
            + (_DROPPED if each.span.dropped else f"{_EXPORT} Or give each tool a span.")
        )
    _add_usage(run, operations, prices or Prices())
    _add_context(run, operations)
    _add_conversation(run, operations, dialogue)
    note_failures(run, operations)
    if all(each.kind in ("span", "embedding", "retrieval", "rerank") for each in operations):
        run.missed_calls[ANY] = run.unknown["transcript"] = _NO_CONVENTION
    parents = {each.parent for each in operations if each.kind != "span"}
    parents |= {each.parent for each in operations if each.span.kind != "client"}
    for each in own(operations, "agent"):
        if each.span.kind == "client" and each not in parents:
            why = f"the agent that the span {quote(each.span.name)} calls sent no spans of its own"
            run.missed_calls.setdefault(ANY, why)


def _ms(nanoseconds: int) -> float:
    return min(max(nanoseconds / 1e6, 0.0), _LONGEST_MS)


def _add_entries(run: Run, operations: list[Operation], calls: list[Call]) -> None:
    """Add the steps and the tool calls, numbered together. A call follows the model that asked."""
    began = min((each.span.start_ns for each in operations), default=0)
    # The id of the innermost step that each span is, or is in.
    within: dict[Operation | None, str | None] = {None: None}
    entries: list[tuple[int, int, Step | ToolCall]] = []
    places = {each: place for place, each in enumerate(operations)}
    for each in operations:
        span = each.span
        within[each] = within[each.parent] if each.kind == "tool" else span.span_id
        if each.kind == "tool":
            continue
        is_reply = each.kind == "prompt" and not each.same_as
        step = Step(
            span.name,
            "span" if each.same_as else each.kind,
            span.span_id,
            input=each.input,
            output=each.text if is_reply else each.output,
            error=each.error,
            started_ms=_ms(span.start_ns - began),
            duration_ms=_ms(span.end_ns - span.start_ns),
            parent=within[each.parent],
        )
        entries.append((span.start_ns, places[each], step))
    for call in calls:
        record, ran, asked_by = call.record, call.ran, call.asked_by
        if ran:
            record.step, record.started_ms = within[ran], _ms(ran.span.start_ns - began)
            record.duration_ms = _ms(ran.span.end_ns - ran.span.start_ns)
        elif asked_by:
            record.step, record.started_ms = within[asked_by], _ms(asked_by.span.end_ns - began)
        if origin := asked_by or ran:
            entries.append((origin.span.start_ns, places[origin], record))
    entries.sort(key=lambda entry: entry[:2])
    for position, (_, _, entry) in enumerate(entries, len(run.steps) + len(run.tool_calls)):
        entry.position = position
        if isinstance(entry, Step):
            run.steps.append(entry)
        else:
            run.tool_calls.append(entry)


def _note_hidden_content(run: Run, operations: list[Operation], calls: list[Call]) -> None:
    last_model = own(operations, "prompt")[-1:]
    for call in calls:
        name = shorten(call.record.name)
        if not isinstance(call.record.args, dict):
            why = f"the spans do not hold the arguments of {name} as a JSON object. {_EXPORT}"
            run.unknown.setdefault("arguments", why)
        # A call that the last model asked for, and that has no span, may never have run.
        if not call.has_result and (call.ran or call.asked_by not in last_model):
            why = f"the spans do not hold the result of {name}. {_EXPORT}"
            run.unknown.setdefault("results", why)


def _add_usage(run: Run, operations: list[Operation], prices: Prices) -> None:
    for call in own(operations, "prompt", "embedding"):
        if call.error and not call.tokens:
            continue
        run.usage.append(usage := _usage(call, prices))
        if usage.tokens is None:
            run.unknown["usage"] = (
                f"the span {quote(call.span.name)} has no token counts. "
                "A streamed OpenAI call needs include_usage in its stream_options."
            )
    if not run.usage:
        run.unknown["usage"] = (
            "no span describes an answered call of a model, with its token counts"
        )


def _usage(call: Operation, prices: Prices) -> Usage:
    given = call.provider[:_LONGEST_NAME].lower()
    provider = next((ours for part, ours in _PROVIDERS.items() if part in given), None)
    names = [name[:_LONGEST_NAME] for name in (call.name, call.served_model) if name] or ["unknown"]
    models = [f"{provider}:{name}" if provider else name for name in names]
    if not (tokens := call.tokens):
        return Usage(models[0], None, None, call.cost_usd)
    # A deployment's name need not say which model it is.
    for model, name in zip(models, names, strict=True):
        if model is models[0] or prices.is_set(model) or family(name):
            reported = None if prices.is_set(model) else call.cost_usd
            if (cost := reported or prices.cost(model, *tokens)) is not None:
                return Usage(model, tokens.input, tokens.output, cost)
    return Usage(models[0], tokens.input, tokens.output)


def _searches(operations: list[Operation]) -> list[Operation]:
    """List the retrievals and rerankings by their start, less those inside one that has results."""
    covered: set[Operation | None] = set()
    around: set[Operation | None] = set()
    found = []
    for each in reversed(operations):
        if each in around or each.kind in ("retrieval", "rerank"):
            around.add(each.parent)
    for each in operations:
        if each.parent in covered:
            covered.add(each)
        elif each.kind in ("retrieval", "rerank") and not (
            each in around and each.documents is None
        ):
            covered.add(each)
            found.append(each)
    return own(found, "retrieval", "rerank")


def _add_context(run: Run, operations: list[Operation]) -> None:
    settled: list[Operation] = []
    retrieved: list[Operation] = []
    for search in _searches(operations):
        if search.error:
            continue
        if search.kind == "rerank":
            # What it returns takes the place of what was retrieved for it.
            settled.append(search)
            retrieved = []
        else:
            retrieved.append(search)
    documents: list[Document] = []
    for search in settled + retrieved:
        found = search.documents
        why = f"the span {quote(search.span.name)} does not hold all of its documents. " + (
            _DROPPED if search.span.dropped else _EXPORT
        )
        if found is None or search.span.dropped:
            run.unknown |= {"context": why, "ranking": why}
        if any(document.text is None for document in found or ()):
            run.unknown["context"] = why
        documents += found or ()
    run.context += (document.text for document in documents if document.text is not None)
    ids = [document.id for document in documents if document.id]
    if (settled or retrieved) and (ids or not documents) and "ranking" not in run.unknown:
        run.context_ids = [*(run.context_ids or ()), *ids]


def _turns(messages: list[Message] | None) -> list[Turn]:
    return [
        Turn(each.role, (each.text or "").strip())
        for each in messages or ()
        if each.role == "assistant" or (each.role == "user" and each.text)
    ]


def _add_conversation(run: Run, operations: list[Operation], dialogue: Dialogue | None) -> None:
    ours = dialogue or Dialogue()
    answered = [call for call in own(operations, "prompt") if not call.error]
    if len(answered) > MAX_TURNS:
        run.unknown["transcript"] = f"the trace has more than {MAX_TURNS:,} model calls"
    for call in answered[-MAX_TURNS:]:
        if (text := call.text) is None:
            why = f"the span {quote(call.span.name)} does not hold the model's reply. {_EXPORT}"
            run.unknown.setdefault("transcript", why)
            continue
        system = "".join(each.text or "" for each in call.prompt or () if each.role == "system")
        reply, began = without_thinking(text).strip(), len(ours.completions)
        ours.completions.append(
            Completion(began, _turns(call.prompt), reply, system, model=call.name)
        )
    if dialogue is None:
        run.transcript = ours.transcript(run)


def _read_ends(run: Run, operations: list[Operation]) -> None:
    """Find the input and output, in the outermost spans around the first and last model call."""
    in_tools: set[Operation | None] = set()
    for each in operations:
        if each.kind == "tool" or each.parent in in_tools:
            in_tools.add(each)
    outside = [each for each in operations if each not in in_tools]
    main = own(outside, "prompt") or own(outside, "agent", "chain")
    if not any(_read_input(run, each) for first in main[:1] for each in _from_root(first)):
        run.unknown["input"] = f"the spans do not hold the input. {_EXPORT}"
    last = max(reversed(main), key=lambda each: each.span.end_ns, default=None)
    reply = last.text if last else None
    for each in _from_root(last):
        if (output := each.text if each.output is None else each.output) is None:
            continue
        if output == "" and asked_for(each):
            continue  # What the app made of those calls is its output.
        # A chain returns its whole state, with the question and the context beside the answer.
        holds_reply = reply and not isinstance(output, str) and reply in strings_in(output)
        run.output = reply if holds_reply else output
        run.text = as_text(run.output)
        return
    run.unknown["output"] = f"the spans do not hold the output. {_EXPORT}"


def _from_root(operation: Operation | None) -> Iterator[Operation]:
    path = []
    while operation:
        if not operation.same_as and operation.kind in ("prompt", "agent", "chain"):
            path.append(operation)
        operation = operation.parent
    return reversed(path)


def _read_input(run: Run, operation: Operation) -> bool:
    given = operation.input
    inner = given.get("messages") if isinstance(given, dict) else given
    messages = operation.prompt or listed(inner) or []
    if any(each.role == "user" and each.text is None for each in messages):
        return False
    if turns := [turn for turn in _turns(messages) if turn.text]:
        run.messages = [{"role": role, "content": text} for role, text in turns]
    elif isinstance(given, dict) and given:
        run.variables = given
    elif given:
        run.messages = [{"role": "user", "content": as_text(given)}]
    return bool(turns or given)
