prompts: [hello]
providers: ["openai:gpt-4o-mini", "openai:chat:unpriced", echo]
tests:
  - assert: [{type: cost, threshold: 0.001}]
  - assert: [{type: cost, threshold: 0.0005}]
  - assert: [{type: not-cost, threshold: 0.0005}]
  - assert: [{type: latency, threshold: 600000}]
  - assert: [{type: not-latency, threshold: 600000}]
