"""A shop assistant on the OpenAI SDK, written with no thought of being tested."""

import json

from openai import OpenAI

ORDERS = {
    "1001": {"item": "kettle", "status": "not shipped yet"},
    "1002": {"item": "desk lamp", "status": "shipped", "arrives": "Thursday"},
}
INSTRUCTIONS = (
    "You help a shop's customers with their orders. Look an order up before you say or do anything"
    " about it. Cancel an order only when asked to, and never one that has shipped."
)
MAX_TURNS = 5


def lookup_order(order_id):
    """Finds an order by its number."""
    return ORDERS.get(order_id, {"error": "no such order"})


def cancel_order(order_id):
    """Cancels an order, and returns a reference to give to the customer."""
    return {"reference": f"CX-{order_id}"}


FUNCTIONS = {function.__name__: function for function in (lookup_order, cancel_order)}
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": function.__doc__, "parameters": PARAMETERS},
    }
    for name, function in FUNCTIONS.items()
]

client = OpenAI()


def answer(question: str) -> str:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    for _ in range(MAX_TURNS):
        reply = client.chat.completions.create(model="gpt-5.4-mini", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
    raise RuntimeError(f"No answer after {MAX_TURNS} turns")
