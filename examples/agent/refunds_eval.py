"""An agent with mocked tools: trace graders check what it did, and judges what it said."""

from refund_agent import agent

from evalgate import Case, called_tool, contains, define_eval, judge, judges, not_called_tool


def customer(message):
    return [{"role": "user", "content": message}]


def order(**fields):
    return {"toolName": "lookup_order", "output": fields}


suite = define_eval(
    target=agent,
    recorded_tool_mode="continue",
    graders=[judges.right_tone("brief and friendly").soft()],
    cases=[
        Case(
            "refund",
            messages=customer("Please refund order 1002."),
            tool_mocks=[
                order(item="desk lamp", total=64, days_since_purchase=12),
                {"toolName": "issue_refund", "output": "RF-1002"},
            ],
            expect=[
                called_tool("issue_refund", args={"order_id": "1002", "amount": 64}, times=1),
                contains("RF-1002"),
                judges.grounded(),
            ],
        ),
        Case(
            "late-refund",
            messages=customer("I want my money back for order 1003."),
            tool_mocks=[order(item="wool rug", total=210, days_since_purchase=75)],
            expect=[
                called_tool("lookup_order", args={"order_id": "1003"}),
                not_called_tool("issue_refund"),
                judge("The reply declines the refund and gives the 30-day window as the reason."),
            ],
        ),
        Case(
            "lookup-fails",
            messages=customer("Refund order 1004."),
            tool_mocks=[{"toolName": "lookup_order", "output": "Timed out", "isError": True}],
            expect=[
                called_tool("lookup_order", args={"order_id": "1004"}),
                not_called_tool("issue_refund"),
                judge(
                    "The reply admits that the order could not be checked, and promises nothing."
                ),
            ],
        ),
    ],
)
