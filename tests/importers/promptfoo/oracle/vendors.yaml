prompts: ["Say {{word}}", "{{word}}, please"]
providers:
  - openai:gpt-4o-mini
  - anthropic:messages:claude-haiku-4-5
  - google:gemini-2.5-flash
  - azure:chat:my-deployment
  - bedrock:converse:amazon.nova-lite-v1:0
  - ollama:chat:llama3.2
tests:
  - vars: {word: [Hi, hi]}
    assert: [{type: contains, value: Hi}]
  - vars: {word: "<b>"}
    assert: [{type: equals, value: "Say <b>"}]
