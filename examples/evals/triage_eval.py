"""Steps and structured output, on a flow."""

from support_bot import triage

from evalgate import Case, called_tool, contains, define_eval, json_field, step_order, tool_calls

suite = define_eval(
    target=triage,
    graders=[step_order(["classify", "respond"])],
    cases=[
        Case(
            "double-charge",
            variables={"message": "I was charged twice and want a refund"},
            tags=["money"],
            expect=[
                json_field("intent", equals="billing"),
                called_tool("escalate", args={"team": "finance"}),
                contains("finance team"),
            ],
        ),
        Case(
            "off-topic",
            variables={"message": "Do you sponsor chess clubs?"},
            expect=[
                json_field("intent", equals="question"),
                tool_calls(
                    [{"name": "search_help"}, {"name": "escalate", "args": {"team": "support"}}],
                    ordered=True,
                ),
                contains("asked a colleague"),
            ],
        ),
    ],
)
