name: Gate against main, in shards

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  shards:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        shard: [1/3, 2/3, 3/3]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - uses: ./
        with:
          name: sharded
          shard: ${{ matrix.shard }}
          working-directory: examples
          args: --virtual

  # The check to require. It runs whatever became of the shards: a skipped check counts as passed.
  verdict:
    needs: shards
    if: always()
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
          name: sharded
          shard: merge
          working-directory: examples
