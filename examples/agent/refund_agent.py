"""A refund agent, on the first provider that is configured. --model picks another model."""

import os

from evalgate import define_agent, tool

MODELS = {
    "OPENAI_API_KEY": "openai:gpt-5.4-mini",
    "ANTHROPIC_API_KEY": "anthropic:claude-haiku-4-5",
    "GEMINI_API_KEY": "google:gemini-3.5-flash",
}
configured = [model for variable, model in MODELS.items() if os.environ.get(variable)]


@tool
def lookup_order(order_id: str) -> dict:
    """Finds an order by its number."""
    raise ConnectionError("This example has no order database; its suite mocks every call.")


@tool
def issue_refund(order_id: str, amount: float) -> str:
    """Sends money back, and returns the refund's reference."""
    raise ConnectionError("This example has no payment system; its suite mocks every call.")


agent = define_agent(
    name="refunds",
    model=configured[0] if configured else MODELS["OPENAI_API_KEY"],
    system_prompt=(
        "You handle refunds for a shop. Look the order up first, once. Refund its total if it was"
        " bought in the last 30 days, and give the customer the reference. Otherwise explain the"
        " 30-day window. If a tool fails, apologize and ask the customer to try again later."
    ),
    tools=[lookup_order, issue_refund],
    max_turns=5,
)
