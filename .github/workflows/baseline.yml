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
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - uses: ./
        with:
          working-directory: examples
          args: --virtual
