prompts: ["{{out}}"]
providers: [echo]
defaultTest:
  vars: {word: cat, out: [cat, a long dog]}
tests:
  - assert: [{type: python, value: "'{{word}}' in output"}]
  - assert: [{type: not-python, value: "len(output) > 3"}]
  - assert: [{type: python, value: "output.count('o') / 4"}]
  - assert: [{type: python, value: "len(output) / 10", threshold: 0.5}]
  - assert: [{type: python, value: "'TRUE' if output == 'cat' else '0 of them'"}]
  - assert: [{type: not-python, value: "output[5] == 'x'"}]
  - assert: [{type: python, value: "None"}]
  - assert: [{type: python, value: "{'pass': True}"}]
  - assert: [{type: python, value: "json.dumps({'pass': 'dog' in output, 'score': 1, 'reason': ''})"}]
  - assert:
      - type: python
        value: |
          NAME = context['vars']['word']
          if NAME in output:
            return True
          return False
  - assert: [{type: python, value: "file://parts/checks.py"}]
  - assert: [{type: python, value: "file://parts/checks.py:share", config: {of: 10}, threshold: 0.5}]
  - assert: [{type: not-python, value: "file://parts/checks.py:asked"}]
