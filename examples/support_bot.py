"""A support bot. Rules stand where a model would, so that it runs offline."""

import re

from shop import escalate, issue_refund, lookup_order, search_help

from evalgate import flow

REFUND_WINDOW_DAYS = 30

INTENTS = {
    "billing": r"charged|invoice",
    "refund": r"refund|money back",
    "tracking": r"where is|track",
}


def classify(message: str) -> str:
    matches = (name for name, words in INTENTS.items() if re.search(words, message, re.I))
    return next(matches, "question")


def respond(intent: str, message: str) -> str:
    if intent == "billing":
        escalate("finance", message)
        return "I have passed this to our finance team, who reply within a day."
    if intent == "question":
        if article := search_help(message):
            return article
        escalate("support", message)
        return "I do not know that one, so I have asked a colleague to write to you."

    number = re.search(r"\b\d{4}\b", message)
    if not number:
        return "Which order is this about? Its number has four digits."
    order_id = number.group()
    order = lookup_order(order_id)
    if order is None:
        return f"I cannot find order {order_id}. Could you check the number?"
    if intent == "tracking":
        return f"Your {order['item']} is {order['status']}."
    if order["days_since_purchase"] > REFUND_WINDOW_DAYS:
        return f"Order {order_id} is past our {REFUND_WINDOW_DAYS}-day refund window."
    reference = issue_refund(order_id, order["total"])
    return f"Refund {reference} is on its way: ${order['total']:.2f}."


def support(message: str) -> str:
    """The bot as a plain function."""
    return respond(classify(message), message)


@flow("support-triage")
async def triage(ctx, message: str) -> dict:
    """The same bot as a flow, whose steps can be graded too."""
    intent = await ctx.step.run("classify", classify, message)
    reply = await ctx.step.run("respond", respond, intent, message)
    return {"intent": intent, "reply": reply}
