prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  options:
    provider:
      text: openai:chat:judge
      embedding: openai:embedding:text-embedding-3-small
  vars:
    query: What is a cat?
    context: Cats purr.
    out: ["<<GOOD cat>>", "<<BAD cat dog>>", "<<BAD tax>>"]
tests:
  - assert: [{type: llm-rubric, value: "Answers: {{query}}"}]
  - assert: [{type: not-llm-rubric, value: Is kind., provider: "openai:chat:other-judge"}]
  - assert: [{type: factuality, value: Cats purr.}]
  - assert: [{type: not-factuality, value: Cats purr.}]
  - assert: [{type: answer-relevance, threshold: 0.9}]
  - assert: [{type: answer-relevance}]
  - assert: [{type: not-answer-relevance, threshold: 0.6}]
  - assert: [{type: context-faithfulness, threshold: 1}]
  - assert: [{type: not-context-faithfulness}]
  - threshold: 0.6
    assert: [{type: factuality, value: Cats purr.}, {type: contains, value: cat, weight: 2}]
