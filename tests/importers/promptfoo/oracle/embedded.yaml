prompts: ["{{out}}"]
providers: ["file://parts/provider.py:unquote"]
defaultTest:
  vars:
    out:
      - '=no braces [1]'
      - '=ends with {'
      - '=empty { } here'
      - '={"a": 1,}'
      - "={'a': 1}"
      - '={"a": "}"} tail'
      - '={"a": "cut off'
      - '={"b": {"a": 1}'
      - '=f() { return a; }'
      - "=if (x) {\n  y: 1;\n  z: 2;\n}"
      - '={a: http://host/x}'
      - '={"a": [1, 2'
      - '={"a": 1 "b": 2}'
      - '={"a": NaN}'
      - '={a:1}'
      - "={\n\t\"a\": 1, // one\n}"
      - '={, {"a": 1}}'
      - '={what? no}'
      - '=$\frac{1}{2}$'
      - '={@a}'
tests:
  - assert: [{type: contains-json}]
  - assert: [{type: contains-json, value: {required: [a], properties: {a: {const: 1}}}}]
