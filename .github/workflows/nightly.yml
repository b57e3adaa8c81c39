name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install .
      # The last night's corpus says what is known, and its state what has been explored.
      - uses: actions/cache/restore@v4
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}
        # Exit status 1 means findings, which the next job reports.
        run: |
          python -m fuzzer merge corpus --corpus nights/corpus
          python -m fuzzer run --time 4h --shard "$SHARD/4" --seed "$GITHUB_RUN_ID" \
            --corpus nights/corpus --out nights/latest || test $? -eq 1
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: nights/latest
          retention-days: 3

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install .
      - uses: actions/cache/restore@v4
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        run: |
          python -m fuzzer merge shards/* --corpus nights/corpus --out nights/latest --time 10m
          cat nights/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: nights
      - name: Fail if there is something to act on
        run: jq --exit-status '[.findings[] | select(.act_on)] == []' nights/latest/report.json
