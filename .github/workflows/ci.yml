name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run

  versions:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions:
          - { python: "3.11", resolution: lowest-direct }
          - { python: "3.13", resolution: highest }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OMP_NUM_THREADS: "1"
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.versions.python }}
          activate-environment: true
      - run: uv pip install --resolution ${{ matrix.versions.resolution }} --editable ".[server]"
      # The test tools are always the newest. uv leaves what is already installed as it is.
      - run: uv pip install pip --editable ".[dev]"
      - run: pytest -n auto --dist worksteal
