name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  all:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container: golang:1.27-bookworm
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the contrib modules require the core at a commit
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
