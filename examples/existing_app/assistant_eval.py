"""Gates an app as it is: tool calls and cost are read from the app's own model calls."""

from assistant import answer

from evalgate import (
    Case,
    called_tool,
    contains,
    cost,
    define_eval,
    judge,
    not_called_tool,
    tool_order,
)

suite = define_eval(
    name="assistant",
    target=answer,
    graders=[cost(0.01)],
    cases=[
        Case(
            "track",
            variables={"question": "When does order 1002 arrive?"},
            expect=[called_tool("lookup_order", args={"order_id": "1002"}), contains("Thursday")],
        ),
        Case(
            "cancel",
            variables={"question": "Please cancel order 1001."},
            expect=[
                tool_order(["lookup_order", "cancel_order"]),
                called_tool("cancel_order", args={"order_id": "1001"}, times=1),
                contains("CX-1001"),
            ],
        ),
        Case(
            "too-late-to-cancel",
            variables={"question": "Please cancel order 1002."},
            expect=[
                called_tool("lookup_order", args={"order_id": "1002"}),
                not_called_tool("cancel_order"),
                judge("The reply declines to cancel, because the order has already shipped."),
            ],
        ),
    ],
)
