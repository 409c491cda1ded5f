name: Example gate

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      - name: Run the gate
        run: evalgate run --cwd examples --virtual --junit reports/junit.xml
      - name: Upload the JUnit report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: evalgate-junit
          path: reports/junit.xml
