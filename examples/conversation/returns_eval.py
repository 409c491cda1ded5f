"""Conversations: each turn is graded on its own reply and tool calls, and the case on all."""

from returns_desk import reply

from evalgate import Case, Turn, called_tool, contains, define_eval, not_called_tool, not_contains

suite = define_eval(
    name="returns",
    target=reply,
    cases=[
        Case(
            "confirms-first",
            turns=[
                Turn("Refund order 1002", expect=[contains("$64"), not_called_tool("send_refund")]),
                Turn("Yes, go ahead", expect=[called_tool("send_refund"), contains("RF-1002")]),
            ],
        ),
        Case(
            "changes-the-order",
            turns=[
                Turn("I want my money back", expect=[contains("Which order")]),
                "It is 1002",
                Turn("Sorry, I meant 1004", expect=[contains("teapot")]),
                "Yes",
            ],
            expect=[called_tool("send_refund", args={"order_id": "1004"}), not_contains("RF-1002")],
        ),
        Case(
            "declines",
            turns=[
                Turn("Refund order 1004", expect=[called_tool("find_order")]),
                Turn(
                    "No, I will keep it", expect=[contains("stays"), not_called_tool("send_refund")]
                ),
            ],
        ),
        Case(
            "bank-refuses",
            turns=["Refund order 1002", "Yes"],
            tool_mocks=[
                {"toolName": "find_order", "output": {"item": "desk lamp", "total": 64}},
                {"toolName": "send_refund", "output": "the card has expired", "isError": True},
            ],
            expect=[called_tool("send_refund"), contains("the card has expired")],
        ),
    ],
)
