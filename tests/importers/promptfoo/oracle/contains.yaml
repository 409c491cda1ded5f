prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  vars:
    city: Paris
    out: ["It's Paris, 1.5 km", "it’s PARIS", "Straße 12", "", "Rome\u00a0and Oslo", "\"a\\nb\" É"]
tests:
  - assert: [{type: contains, value: Paris}]
  - assert: [{type: contains, value: "It's"}]
  - assert: [{type: contains, value: "{{ city | upper }}"}]
  - assert: [{type: contains, value: 1.50}]
  - assert: [{type: contains, value: "Rome and"}]
  - assert: [{type: contains, value: "E\u0301"}]
  - assert: [{type: not-contains, value: paris}]
  - assert: [{type: icontains, value: "it's paris"}]
  - assert: [{type: icontains, value: strasse}]
  - assert: [{type: not-icontains, value: é}]
  - assert: [{type: contains-any, value: [Oslo, 12]}]
  - assert: [{type: contains-any, value: '"Paris, 1", , Oslo'}]
  - assert: [{type: not-contains-any, value: [Oslo, PARIS]}]
  - assert: [{type: contains-all, value: ["{{city}}", km]}]
  - assert: [{type: not-contains-all, value: [Rome, Oslo]}]
  - assert: [{type: icontains-any, value: [oslo, paris]}]
  - assert: [{type: not-icontains-any, value: [oslo, paris]}]
  - assert: [{type: icontains-all, value: "IT, paris"}]
  - assert: [{type: not-icontains-all, value: [IT, KM]}]
  - description: no assertion
