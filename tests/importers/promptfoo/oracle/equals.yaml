prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  vars:
    out: ["Yes", "yes", " Yes", "Yes ", "1", "1.0", "true", "", 'x{"a":1}', "“Yes”"]
tests:
  - assert: [{type: equals, value: "Yes"}]
  - assert: [{type: equals, value: '"Yes"'}]
  - assert: [{type: equals, value: 1.0}]
  - assert: [{type: equals, value: ""}]
  - assert: [{type: not-equals, value: "Yes"}]
  - assert: [{type: equals, value: "file://parts/yes.txt"}]
  - assert: [{type: starts-with, value: "Ye"}]
  - assert: [{type: starts-with, value: '"Y'}]
  - assert: [{type: not-starts-with, value: "Yes"}]
