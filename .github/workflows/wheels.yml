name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: ["native/**", "setup.py", ".github/workflows/wheels.yml"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install "cibuildwheel>=3,<4"
      - run: python -m cibuildwheel --output-dir dist
        env:
          CIBW_ARCHS: auto64
          # torch has no wheels for musl, and the core relies on the GIL.
          CIBW_SKIP: "*-musllinux* cp3??t-*"
          # A wheel without the core is an error.
          CIBW_ENVIRONMENT: ARROWPIPES_NATIVE=1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
