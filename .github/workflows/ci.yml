name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          # The last version becomes `python3`. `.ci/run` also tests with `python3.13`.
          python-version: |
            3.13
            3.15
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            constraints.txt
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          cache: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: actions/setup-java@v6
        with:
          distribution: temurin
          java-version: 25
      - uses: actions/cache@v6
        with:
          path: ~/.cache/otel-agent-diff/servers
          key: servers-${{ runner.os }}-${{ hashFiles('tests/backends/servers/install.py', 'tests/backends/servers/*.txt') }}
      - uses: actions/cache@v6
        with:
          path: ~/.cache/otel-agent-diff/otelcol-*
          key: otelcol-${{ runner.os }}-${{ hashFiles('tests/collector/manifest.yaml') }}
      # A test runs actionlint on action.yml, and a skipped test fails CI.
      - name: Install actionlint
        run: go install github.com/rhysd/actionlint/cmd/actionlint@latest
      - run: bash .ci/run

  docker:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build the image
        run: docker build --tag otel-agent-diff .
      - name: Check that the service starts and is healthy
        run: |
          docker run --detach --name service --publish 127.0.0.1:4318:4318 otel-agent-diff
          curl --fail --silent --show-error --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:4318/health
      - name: Print the service log
        if: failure()
        run: docker logs service
