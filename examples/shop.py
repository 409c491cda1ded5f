"""The shop's systems, as the tools that the support bot may call."""

import re

from evalgate import tool

ORDERS = {
    "1001": {"item": "kettle", "total": 39.5, "status": "in transit", "days_since_purchase": 2},
    "1002": {"item": "desk lamp", "total": 64.0, "status": "delivered", "days_since_purchase": 12},
    "1003": {"item": "wool rug", "total": 210.0, "status": "delivered", "days_since_purchase": 75},
}

ARTICLES = {
    "shipping delivery take abroad": "Shipping takes 3 to 5 working days, or 10 abroad.",
    "password login forgot reset": "Choose Forgot password on the sign-in page to get a link.",
    "pay payment card paypal": "We accept Visa, Mastercard and PayPal.",
    "hours open phone weekend": "Our phone line is open Monday to Friday, 9:00 to 17:00.",
    "warranty guarantee broken repair": "Everything we sell has a two-year warranty.",
}


@tool
def lookup_order(order_id: str) -> dict | None:
    """Finds an order by its number."""
    return ORDERS.get(order_id)


@tool
def issue_refund(order_id: str, amount: float) -> str:
    """Sends money back, and returns the refund's reference."""
    return f"RF-{order_id}"


@tool
def search_help(query: str) -> str | None:
    """Returns the help article that shares most words with the query, if any does."""
    words = set(re.findall(r"\w+", query.lower()))
    best = max(ARTICLES, key=lambda keywords: len(words.intersection(keywords.split())))
    return ARTICLES[best] if words.intersection(best.split()) else None


@tool
def escalate(team: str, summary: str) -> str:
    """Hands the conversation to a team, and returns the queue that it joined."""
    return f"{team}-inbox"
