name: assistant
target: {python: "assistant:answer"}
graders: [{cost: 0.01}]
cases:
  - name: track
    question: When does order 1002 arrive?
    expect:
      - {called_tool: lookup_order, args: {order_id: "1002"}}
      - contains: Thursday
  - name: cancel
    question: Please cancel order 1001.
    expect:
      - tool_order: [lookup_order, cancel_order]
      - {called_tool: cancel_order, args: {order_id: "1001"}, times: 1}
      - contains: CX-1001
  - name: too-late-to-cancel
    variables: {question: Please cancel order 1002.}
    expect:
      - {called_tool: lookup_order, args: {order_id: "1002"}}
      - not_called_tool: cancel_order
      - judge: The reply declines to cancel, because the order has already shipped.
