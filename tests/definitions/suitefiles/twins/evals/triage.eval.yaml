target: {python: "support_bot:triage"}
graders:
  - step_order: [classify, respond]
cases:
  - name: double-charge
    message: I was charged twice and want a refund
    tags: [money]
    expect:
      - {json_field: intent, equals: billing}
      - {called_tool: escalate, args: {team: finance}}
      - contains: finance team
  - name: off-topic
    message: Do you sponsor chess clubs?
    expect:
      - json_field: {path: intent, equals: question}
      - tool_calls: [{name: search_help}, {name: escalate, args: {team: support}}]
        ordered: true
      - contains: asked a colleague
