"""Output, trace and soft graders, on a plain function."""

from support_bot import support

from evalgate import (
    Case,
    called_tool,
    contains,
    define_eval,
    latency,
    length,
    max_tool_calls,
    not_called_tool,
    numeric,
    regex,
    tool_order,
)

suite = define_eval(
    name="orders",
    target=support,
    graders=[max_tool_calls(2), length(max_chars=160).soft(), latency(3000).soft()],
    cases=[
        Case(
            "refund",
            variables={"message": "Please refund order 1002"},
            tags=["money"],
            expect=[
                tool_order(["lookup_order", "issue_refund"]),
                called_tool("issue_refund", args={"order_id": "1002", "amount": 64}, times=1),
                regex(r"RF-1002\b"),
                numeric(64),
            ],
        ),
        Case(
            "late-refund",
            variables={"message": "I want my money back for order 1003"},
            tags=["money"],
            expect=[
                called_tool("lookup_order", args={"order_id": "1003"}),
                not_called_tool("issue_refund"),
                contains("refund window"),
            ],
        ),
        Case(
            "unknown-order",
            variables={"message": "Refund order 9999"},
            expect=[
                called_tool("lookup_order", args={"order_id": "9999"}),
                not_called_tool("issue_refund"),
                contains("cannot find order 9999"),
            ],
        ),
        Case(
            "tracking",
            variables={"message": "Where is order 1001?"},
            expect=[
                called_tool("lookup_order", args={"order_id": "1001"}),
                contains("kettle is in transit"),
            ],
        ),
    ],
)
