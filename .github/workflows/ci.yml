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

  # This job has not been run yet, so it is started by hand and may need mending.
  real-kcp:
    name: Real kcp (not yet run)
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      KCP: ${{ inputs.kcp }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: mamba-org/setup-micromamba@v2
      - name: Start kcp
        working-directory: ${{ runner.temp }}
        run: |
          curl -fsSL "https://github.com/kcp-dev/kcp/releases/download/v$KCP/kcp_${KCP}_linux_amd64.tar.gz" | tar -xz
          bin/kcp start --bind-address=127.0.0.1 >kcp.log 2>&1 &
          curl -fsk --retry 120 --retry-delay 1 --retry-all-errors https://127.0.0.1:6443/readyz
      - run: cargo test --no-fail-fast
        env:
          KCP_KUBE_TEST_KUBECONFIG: ${{ runner.temp }}/.kcp/admin.kubeconfig
      - if: failure()
        run: tail -n 200 "$RUNNER_TEMP/kcp.log"
