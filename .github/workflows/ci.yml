name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    name: ${{ matrix.job }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { job: all, os: ubuntu-24.04, python: "3.11" }
          - { job: tests, os: ubuntu-24.04-arm, python: "3.13" }
          - { job: tests, os: windows-2025, python: "3.12" }
          - { job: tests, os: windows-11-arm, python: "3.12" }
          - { job: tests, os: macos-15, python: "3.12" }
          - { job: tests, os: macos-15-intel, python: "3.12" }
          - { job: paddle, os: ubuntu-24.04, python: "3.11" }
          - { job: qnn, os: ubuntu-24.04, python: "3.11" }
          - { job: old-onnxruntime, os: ubuntu-24.04, python: "3.11" }
          - { job: lowest, os: ubuntu-24.04, python: "3.11" }
    steps:
      - run: git config --global core.autocrlf false # fixtures are compared byte for byte
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.job == 'all'
      - run: .ci/run ${{ matrix.job }}
        shell: bash
        env:
          PYTHON: python
