"""Production traces in OTLP's JSON, under the GenAI conventions."""

import json

_START = 1_760_000_000 * 10**9


def span(trace, number, parent, name, attributes=None, **fields):
    values = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in (attributes or {}).items()
    ]
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "kind": 1,
        "startTimeUnixNano": str(_START + number * 10**6),
        "endTimeUnixNano": str(_START + (number * 10**6 + 500_000 if parent else 10**9)),
        "attributes": values,
        **fields,
    }


def said(*messages):
    return json.dumps(
        [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in messages]
    )


def refund_trace(trace, question="Refund order 7", *, content=True):
    """Gives the spans of a request, a model call and a tool call."""
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
    }
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    if content:
        chat["gen_ai.input.messages"] = said(("system", "Be brief."), ("user", question))
        chat["gen_ai.output.messages"] = said(("assistant", "It is refunded."))
        call |= {"gen_ai.tool.call.arguments": '{"order": 7}', "gen_ai.tool.call.result": "done"}
    return [
        span(trace, 1, None, "POST /chat"),
        span(trace, 3, 1, "chat gpt-4o-mini", chat),
        span(trace, 2, 1, "execute_tool refund", call),
    ]


def request(*spans):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}
