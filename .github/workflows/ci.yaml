name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Prepare the machine
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends nginx-light nghttp2-client shellcheck
          # The test cluster lives in user namespaces.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - uses: denoland/setup-deno@v2
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-cluster-logs
          path: target/test-cluster/**/*.log

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag rouse .
      - run: docker run --rm --read-only rouse --version
