"""Measurements that are too slow for the tests. `python -m benchmarks` runs all, `python -m benchmarks.NAME` one."""
