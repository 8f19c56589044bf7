name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, ubuntu-24.04, macos-15]
        # The oldest and the newest that we support, each with a Python of its time.
        torch: ["2.10.0", "2.16.0"]
        include:
          - { torch: "2.10.0", python: "3.10" }
          - { torch: "2.16.0", python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: tools/apt-install libopenblas0-pthread
        if: runner.os == 'Linux'
      - run: make test TORCH=torch==${{ matrix.torch }}
      - name: Benchmark
        shell: bash
        run: |
          .venv/bin/python -m torch_armops bench --models | tee benchmark.md
          .venv/bin/python -m torch_armops bench | tee -a benchmark.md
          cat benchmark.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: benchmark-${{ matrix.os }}-torch-${{ matrix.torch }}
          path: benchmark.md

  # mypy reads torch's annotations, so this has the torch that development uses.
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make lint

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: pipx run 'cibuildwheel>=4,<5'
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
