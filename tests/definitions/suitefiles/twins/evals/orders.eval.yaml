name: orders
target: {python: "support_bot:support"}
graders:
  - max_tool_calls: 2
  - {length: {max_chars: 160}, soft: true}
  - {latency: 3000, soft: true}
cases:
  - name: refund
    message: Please refund order 1002
    tags: [money]
    expect:
      - tool_order: [lookup_order, issue_refund]
      - called_tool: {name: issue_refund, args: {order_id: "1002", amount: 64}, times: 1}
      - regex: 'RF-1002\b'
      - numeric: 64
  - name: late-refund
    message: I want my money back for order 1003
    tags: [money]
    expect:
      - {called_tool: lookup_order, args: {order_id: "1003"}}
      - not_called_tool: issue_refund
      - contains: refund window
  - name: unknown-order
    message: Refund order 9999
    expect:
      - {called_tool: lookup_order, args: {order_id: "9999"}}
      - not_called_tool: issue_refund
      - contains: cannot find order 9999
  - name: tracking
    message: Where is order 1001?
    expect:
      - {called_tool: lookup_order, args: {order_id: "1001"}}
      - contains: kettle is in transit
