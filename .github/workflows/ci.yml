name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the compatibility tests build each release
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      # .ci/install takes MongoDB and Kubernetes from conda-forge with it.
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the user namespaces that the tests need
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make macos

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          args: -f examples/hello.hcl
      - name: Only sbx has user namespaces
        run: |
          sbx doctor | grep 'level.workspace-write *user, mount'
          test "$(sbx exec hello -f examples/hello.hcl -- cat /proc/self/attr/apparmor/current)" = unconfined
      - run: sbx destroy --auto-approve --discard -f examples/hello.hcl
        if: always()
