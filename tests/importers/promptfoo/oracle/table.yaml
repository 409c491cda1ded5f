prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  assert: [{$ref: "#/assertionTemplates/polite"}]
assertionTemplates:
  polite: {type: not-icontains, value: stupid}
tests: file://parts/table.csv
