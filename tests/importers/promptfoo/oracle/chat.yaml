prompts: ["file://parts/chat.json"]
providers:
  - {id: "openai:chat:gpt-4o-mini", label: warm, config: {temperature: 0.5}}
  - {id: "openai:chat:gpt-4o", label: usual}
tests:
  - vars: {tone: 'very "dry"'}
    assert: [{type: contains, value: 'Be very "dry".'}]
  - vars: {tone: kind}
    assert: [{type: contains, value: "mini at 0.5:"}]
  - vars: {tone: kind}
    assert: [{type: regex, value: 'at 0(\.0)?:'}]
