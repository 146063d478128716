# Copy to .github/workflows/onceward.yml. It expects onceward as a git submodule in tools/onceward,
# which pins its version, and a known-failures file: see docs/ci.md there.
name: onceward
on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -c tools/onceward/constraints.txt ./tools/onceward
      - uses: actions/setup-node@v7
        with:
          node-version: "26"
      - name: Check
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        # The merge gives the verdict. Only status 2, a broken adapter or bad input, stops here.
        run: |
          onceward check --shard "$SHARD/$SHARDS" --seed 1 --scenarios 20000 --json \
            --known-failures known-failures.json -- node adapter.mjs > "shard-$SHARD.json" \
            || test $? -ne 2
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: shard-*.json

  verdict:
    needs: shard
    if: ${{ !cancelled() }} # A skipped job would count as a success.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -c tools/onceward/constraints.txt ./tools/onceward
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
      - name: Merge
        run: onceward merge shard-*.json --out report --html report/index.html --junit report/junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: onceward-report
          path: report

  # The jobs above are seeded. This one runs the Hypothesis machine on new random seeds every night.
  nightly:
    if: ${{ github.event_name == 'schedule' }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -c tools/onceward/constraints.txt "./tools/onceward[pytest]"
      - uses: actions/setup-node@v7
        with:
          node-version: "26"
      # The example database makes each night try the earlier failures first.
      - uses: actions/cache/restore@v6
        with:
          path: fuzz-output/hypothesis
          key: onceward-examples-${{ github.run_id }}
          restore-keys: onceward-examples-
      - name: Fuzz
        run: python -m onceward_fuzz.testing.fuzz --seconds 1800 --out fuzz-output -- node adapter.mjs
      - uses: actions/cache/save@v6
        if: ${{ failure() }}
        with:
          path: fuzz-output/hypothesis
          key: onceward-examples-${{ github.run_id }}
      - uses: actions/upload-artifact@v7
        if: ${{ failure() }}
        with:
          name: onceward-replay-files
          path: fuzz-output/*.json
