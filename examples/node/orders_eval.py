from evalgate import Case, called_tool, define_eval, http_target, max_tokens, not_called_tool

orders = define_eval(
    name="orders",
    target=http_target("orders", "http://127.0.0.1:3000/chat", output="answer", otel=True),
    graders=[max_tokens(2000)],
    cases=[
        Case(
            "status",
            messages=[{"role": "user", "content": "Where is order 1001?"}],
            expect=[
                called_tool("lookup_order", args={"order_id": "1001"}),
                not_called_tool("issue_refund"),
            ],
        ),
        Case(
            "refund",
            messages=[{"role": "user", "content": "Please refund order 1002."}],
            expect=[called_tool("issue_refund", args={"order_id": "1002"})],
        ),
    ],
)
