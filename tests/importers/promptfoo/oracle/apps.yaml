prompts: ["{{ask}}"]
providers:
  - id: http
    label: app
    config:
      url: "{{env.APP_URL}}/app"
      method: POST
      headers: {Content-Type: application/json}
      body: {ask: "{{prompt}}"}
      transformResponse: json.data.text
  - {id: "file://parts/provider.py", label: script, config: {greeting: "Hello, "}}
tests:
  - {vars: {ask: Ann}, assert: [{type: equals, value: "Hello, Ann"}]}
  - {vars: {ask: 'a "b"'}, assert: [{type: equals, value: 'app says a "b"'}]}
  - {vars: {ask: broken}, assert: [{type: not-equals, value: x}]}
  - {vars: {ask: object}, assert: [{type: contains, value: '{"a":1,"b":["é"]}'}]}
  - {vars: {ask: object}, assert: [{type: regex, value: '"a":1,'}]}
  - {vars: {ask: object}, assert: [{type: python, value: "output['a'] == 1"}]}
  - {vars: {ask: Ann}, assert: [{type: cost, threshold: 0.6}]}
