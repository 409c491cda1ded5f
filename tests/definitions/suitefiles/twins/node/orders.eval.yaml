name: orders
target:
  http: {url: "http://127.0.0.1:3000/chat", output: answer, otel: true}
graders: [{max_tokens: 2000}]
cases:
  - name: status
    messages: [{role: user, content: "Where is order 1001?"}]
    expect:
      - {called_tool: lookup_order, args: {order_id: "1001"}}
      - not_called_tool: issue_refund
  - name: refund
    messages: [{role: user, content: Please refund order 1002.}]
    expect:
      - {kind: called_tool, name: issue_refund, args: {order_id: "1002"}}
