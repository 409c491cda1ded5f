prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  vars:
    out: [cat, cat dog, cat cat dog, tax]
tests:
  - assert: [{type: similar, value: a cat}]
  - assert: [{type: similar, value: a dog, threshold: 0.5}]
  - assert: [{type: similar, value: [dog, tax], threshold: 0.7}]
  - assert: [{type: not-similar, value: [dog, tax], threshold: 0.5}]
  - assert: [{type: similar, value: cat, threshold: 0.5}, {type: not-similar, value: dog, threshold: 0.6}]
  - assert: [{type: similar, value: cat, provider: "openai:embedding:text-embedding-3-small"}]
  - threshold: 0.7
    assert: [{type: similar, value: cat}, {type: contains, value: dog}]
