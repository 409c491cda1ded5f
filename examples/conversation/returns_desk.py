"""A returns desk that asks before it refunds. Rules stand where a model would, to run offline."""

import re

from evalgate import tool

ORDERS = {"1002": {"item": "desk lamp", "total": 64.0}, "1004": {"item": "teapot", "total": 28.0}}

# The order that each session was asked to confirm.
waiting: dict[str, str] = {}


@tool
def find_order(order_id: str) -> dict | None:
    """Finds an order by its number."""
    return ORDERS.get(order_id)


@tool
def send_refund(order_id: str) -> str:
    """Sends the money back, and returns the refund's reference."""
    return f"RF-{order_id}"


def reply(message: str, session_id: str) -> str:
    offered = waiting.pop(session_id, None)
    if number := re.search(r"\b\d{4}\b", message):
        order = find_order(number.group())
        if order is None:
            return f"I cannot find order {number.group()}."
        waiting[session_id] = number.group()
        return f"Shall I refund ${order['total']:.2f} for the {order['item']}?"
    if offered is None:
        return "Which order is this about?"
    if not re.match(r"yes\b", message, re.I):
        return "Very well, the order stays as it is."
    try:
        return f"Refund {send_refund(offered)} is on its way."
    except Exception as error:
        return f"The refund did not go through: {error}."
