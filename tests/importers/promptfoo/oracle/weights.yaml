prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  vars:
    out: [a, b, a b, b c, a b c, x]
tests:
  - threshold: 0.6
    assert: [{type: contains, value: a, weight: 2}, {type: contains, value: b}]
  - threshold: 0.5
    assert: [{type: not-contains, value: a}, {type: not-regex, value: b, metric: clean}]
  - threshold: 0
    assert: [{type: contains, value: a}]
  - assert: [{type: contains, value: a, weight: 0}, {type: contains, value: b, weight: 3}]
  - assert: [{type: contains, value: a, weight: 0}]
  - description: a sum that rounds down
    threshold: 0.8
    assert:
      - {type: contains, value: a, weight: 0.7}
      - {type: contains, value: b, weight: 0.1}
      - {type: contains, value: c, weight: 0.2}
  - assert:
      - type: assert-set
        threshold: 0.5
        assert: [{type: contains, value: a}, {type: contains, value: c}]
      - {type: assert-set, weight: 0, assert: [{type: contains, value: b}]}
  - threshold: 0.6
    assert:
      - type: assert-set
        weight: 3
        threshold: 1
        assert: [{type: contains, value: a}, {type: contains, value: c}]
      - {type: contains, value: b}
  - threshold: 0.6
    assert:
      - {type: python, value: "len(output) / 5", weight: 2}
      - {type: not-python, value: "'c' in output"}
      - {type: contains, value: a}
