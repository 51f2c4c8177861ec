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
      - run: pipx install ruff
      - name: Fetch the add-on's CRDs and KEDA's
        run: |
          fetch() {
            curl --fail --silent --show-error --location --retry 3 --create-dirs --output "$RUNNER_TEMP/data/$1/$3" \
              "https://raw.githubusercontent.com/kedacore/$2/config/crd/bases/$3"
          }
          for kind in httpscaledobjects interceptorroutes; do
            fetch add-on http-add-on/59b2f6a115ad735a108d830f4d525f8462497c7d "http.keda.sh_$kind.yaml"
          done
          for kind in scaledobjects scaledjobs triggerauthentications clustertriggerauthentications; do
            fetch keda keda/v2.20.2 "keda.sh_$kind.yaml"
          done
          echo "ROUSE_TEST_DATA=$RUNNER_TEMP/data" >>"$GITHUB_ENV"
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-cluster-logs
          path: target/test-cluster/**/*.log

  node:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the last release.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Build the images
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          docker build --tag rouse:test .
          docker run --rm --read-only rouse:test --version
          cargo build --locked --workspace --all-targets
          scripts/node/images "$RUNNER_TEMP/images" testkit last-release databases
      - uses: helm/kind-action@v1
        with:
          version: v0.30.0
          cluster_name: kind
      - name: Test on kind
        run: |
          kind load docker-image rouse:test
          kind load image-archive "$RUNNER_TEMP/images/testkit.tar"
          kind load image-archive "$RUNNER_TEMP/images/last-release.tar"
          kind load image-archive "$RUNNER_TEMP/images/databases.tar"
          scripts/test-node --kubeconfig ~/.kube/config
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-node-logs
          path: target/test-node/*.log
