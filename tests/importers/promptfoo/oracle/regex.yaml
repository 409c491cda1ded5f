prompts: ["{{out}}{{end}}"]
providers: [echo]
defaultTest:
  vars:
    out: ["abc 123", "٣٤ é", "😀", "a\rb", "A{,2} p{L}", "a-b.c@d", "\ufeffabab"]
tests:
  - assert: [{type: regex, value: '\d+'}]
  - {vars: {end: "\n\n"}, assert: [{type: regex, value: '\d$'}]}
  - assert: [{type: regex, value: '^.$'}]
  - assert: [{type: regex, value: '^.{2,3}$'}]
  - assert: [{type: regex, value: '\bé|\w$'}]
  - assert: [{type: regex, value: '\A{,2}'}]
  - assert: [{type: regex, value: '\p{L}'}]
  - assert: [{type: regex, value: '^[\w-.]+@[^\W\d]$'}]
  - assert: [{type: regex, value: '^\s(?<x>ab)\k<x>$'}]
  - assert: [{type: regex, value: 'a[^]b'}]
  - assert: [{type: regex, value: '^(x)?\1a'}]
  - assert: [{type: regex, value: '[😀-]|(?<=c )\x31'}]
  - assert: [{type: not-regex, value: '^[a-c]+\s'}]
