name: Gate against main

on:
  push:
    branches: [main]
  pull_request:
  # GitHub drops a cache that has not been read for a week.
  schedule:
    - cron: "17 4 * * 1,4"

permissions:
  contents: read

jobs:
  baseline:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      # Exit 1 is a whole report with known failures. Any other error keeps the last baseline.
      - name: Record main's results
        run: evalgate run --cwd examples --virtual --json baseline.json || [ $? -eq 1 ]
      - uses: actions/cache/save@v4
        with:
          path: baseline.json
          key: evalgate-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      # The report of the commit that this pull request is based on, or else main's newest.
      - uses: actions/cache/restore@v4
        with:
          path: baseline.json
          key: evalgate-${{ github.event.pull_request.base.sha }}-
          restore-keys: evalgate-
      - name: Run the gate
        run: |
          if [ -f baseline.json ]; then
            set -- --baseline baseline.json --regression any
          else
            echo "::notice::main has no baseline yet, so no known failure is excused."
          fi
          evalgate run --cwd examples --virtual "$@" --junit reports/junit.xml --json reports/evals.json
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: evalgate-reports
          path: reports/
