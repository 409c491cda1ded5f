name: returns
target: {python: "returns_desk:reply"}
cases:
  - name: confirms-first
    turns:
      - message: Refund order 1002
        expect: [{contains: $64}, {not_called_tool: send_refund}]
      - message: Yes, go ahead
        expect: [{called_tool: send_refund}, {contains: RF-1002}]
  - name: changes-the-order
    turns:
      - message: I want my money back
        expect: [{contains: Which order}]
      - It is 1002
      - message: Sorry, I meant 1004
        expect: [{contains: teapot}]
      - Yes
    expect:
      - {called_tool: send_refund, args: {order_id: "1004"}}
      - not_contains: RF-1002
  - name: declines
    turns:
      - message: Refund order 1004
        expect: [{called_tool: find_order}]
      - message: No, I will keep it
        expect: [{contains: stays}, {not_called_tool: send_refund}]
  - name: bank-refuses
    turns: [Refund order 1002, Yes]
    tool_mocks:
      - {toolName: find_order, output: {item: desk lamp, total: 64}}
      - {toolName: send_refund, output: the card has expired, isError: true}
    expect: [{called_tool: send_refund}, {contains: the card has expired}]
