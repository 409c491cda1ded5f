target: {python: "refund_agent:agent"}
recorded_tool_mode: continue
graders:
  - {judges.right_tone: brief and friendly, soft: true}
cases:
  - name: refund
    messages: [{role: user, content: Please refund order 1002.}]
    tool_mocks:
      - {toolName: lookup_order, output: {item: desk lamp, total: 64, days_since_purchase: 12}}
      - {toolName: issue_refund, output: RF-1002}
    expect:
      - {called_tool: issue_refund, args: {order_id: "1002", amount: 64}, times: 1}
      - contains: RF-1002
      - judges.grounded
  - name: late-refund
    messages: [{role: user, content: I want my money back for order 1003.}]
    tool_mocks:
      - {toolName: lookup_order, output: {item: wool rug, total: 210, days_since_purchase: 75}}
    expect:
      - {called_tool: lookup_order, args: {order_id: "1003"}}
      - not_called_tool: issue_refund
      - judge: The reply declines the refund and gives the 30-day window as the reason.
  - name: lookup-fails
    messages: [{role: user, content: Refund order 1004.}]
    tool_mocks: [{toolName: lookup_order, output: Timed out, isError: true}]
    expect:
      - {called_tool: lookup_order, args: {order_id: "1004"}}
      - not_called_tool: issue_refund
      - judge: The reply admits that the order could not be checked, and promises nothing.
