name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      kcp:
        description: The kcp release to test against
        default: 0.32.3

permissions:
  contents: read

env:
  # The minimum supported version, and the one whose rustdoc JSON .ci/api reads.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run

  # This job has not been run yet, so it is started by hand.
  real-kcp:
    name: Real kcp, ${{ matrix.shards }} shard(s) (not yet run)
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shards: [1, 2]
    env:
      KCP: ${{ inputs.kcp }}
      KCP_KUBE_TEST_SHARDS: ${{ matrix.shards }}
      KCP_KUBE_TEST_REQUIRE_KCP: "1"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: mamba-org/setup-micromamba@v2
      - name: Download kcp
        working-directory: ${{ runner.temp }}
        shell: bash
        run: |
          for program in kcp kcp-front-proxy cache-server; do
            curl -fsSL "https://github.com/kcp-dev/kcp/releases/download/v$KCP/${program}_${KCP}_linux_amd64.tar.gz" | tar -xz
          done
      - run: cargo test --no-fail-fast
        env:
          KCP_BIN: ${{ runner.temp }}/bin/kcp
