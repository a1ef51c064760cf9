name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make demo lint docs test drills

  # The tests that `make windows` runs under Wine, on the same version of Python.
  windows:
    runs-on: windows-latest
    timeout-minutes: 40
    steps:
      - run: git config --global core.autocrlf false # some tests compare a sample's bytes
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints.txt -e ".[dev]"
      - run: python -m pytest -q -n 2 --timeout 300 --portable -m "not (interop or installs or nginx)"

  # The quick tests of processes, pipes and stdio. Others count on Linux's folders, or fork with threads running.
  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints.txt -e ".[dev]"
      - run: python examples/round_trip.py
      - run: python -m pytest -q -n 2 tests/lifecycle tests/protocol tests/server/test_stdio.py
