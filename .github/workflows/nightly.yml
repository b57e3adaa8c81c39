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
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install .
      # The last night's corpus says what is known, and its state what has been explored.
      - uses: actions/cache/restore@v6
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - name: Fuzz
        # Well inside the job's limit, so that a stuck shard is still uploaded.
        timeout-minutes: 300
        env:
          SHARDS: ${{ strategy.job-total }}
        # Exit status 1 means findings, which the next job reports.
        run: |
          touch started
          python -m fuzzer merge corpus --corpus nights/corpus
          python -m fuzzer run --time 4h --shard "$SHARD/$SHARDS" --seed "$GITHUB_RUN_ID" \
            --corpus nights/corpus --out nights/latest || test $? -eq 1
      # The artifact holds a folder of its own, since a lone artifact is downloaded without one.
      # A state from before the start is the last night's.
      - name: Gather
        if: always()
        run: |
          mkdir shards
          if [ -e started ] && [ nights/latest/state.json -nt started ]; then cp -r nights/latest "shards/$SHARD"; fi
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          overwrite: true
          retention-days: 3

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install .
      - uses: actions/cache/restore@v6
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge
        run: |
          python -m fuzzer merge shards/* --corpus nights/corpus --out nights/latest --time 10m
          cat nights/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v6
        with:
          path: |
            nights/corpus
            nights/latest/state.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: nights
          overwrite: true
      - name: Fail if there is something to act on
        run: jq --exit-status '[.findings[] | select(.act_on)] == []' nights/latest/report.json
