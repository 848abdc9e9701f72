name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # Tests that kill a server need something to reap its children.
      options: --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/zheap/*.tar.bz2
          key: build-${{ github.sha }}
          restore-keys: build-
      - run: src/tools/zheap/packages.sh assemble
      - run: make lint
      - run: make test
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: test-logs
          path: |
            stage/assert/testlogs
            stage/assert/testrun*/**/*.log
            stage/assert/testrun*/**/*.diffs
            stage/assert/testrun*/**/regress_log_*
