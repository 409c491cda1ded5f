prompts: ["{{out}}"]
providers: ["file://parts/provider.py:unquote"]
defaultTest:
  vars:
    out:
      - '={"name": "Ann", "age": 3.0}'
      - '={"age":3,"name":"Ann"}'
      - '={"name": "ann", "age": true}'
      - '=[1, 2]'
      - '=NaN'
      - '=Sure: {"x": 1} and {"name": "Bo", "age": 4}.'
      - "=```json\n{\"name\": \"Bo\", \"age\": 4 // years\n}\n```"
      - '={name: Cy, age: 5'
      - '=Dear {first}'
      - '={"name": "Di", "age": null, "mail": "di@host", "at": "2024-01-01T10:00:00"}'
      - '={"name": "Di", "age": 1, "mail": "di@example.com", "at": "2024-01-01T10:00:00Z"}'
tests:
  - assert: [{type: is-json}]
  - assert: [{type: not-is-json}]
  - assert: [{type: is-json, value: "file://parts/person.json"}]
  - assert: [{type: not-is-json, value: "file://parts/person.json"}]
  - assert: [{type: is-json, value: "type: array\nitems: [{const: 1}]"}]
  - assert: [{type: is-json, value: {properties: {mail: {type: string, format: email}}}}]
  - assert: [{type: is-json, value: {properties: {at: {type: string, format: date-time}}}}]
  - assert: [{type: is-json, value: {properties: {age: {type: integer, nullable: true}}}}]
  - assert: [{type: contains-json}]
  - assert: [{type: not-contains-json}]
  - assert: [{type: contains-json, value: "file://parts/person.json"}]
  - assert: [{type: not-contains-json, value: "file://parts/person.json"}]
  - assert: [{type: equals, value: {name: Ann, age: 3}}]
  - assert: [{type: not-equals, value: [1, 2]}]
  - assert: [{type: equals, value: '{"age":3,"name":"Ann"}'}]
