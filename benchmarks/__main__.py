"""Run the benchmarks of docs/benchmarks.md, each in a process of its own."""

import subprocess
import sys

NAMES = ["throughput", "recall", "mutants", "profile", "spoiling", "calibration", "hard_gradients", "audit"]
NAMES += ["sweeps", "latency", "scale", "models", "libraries", "solvers", "repairs"]
NAMES += ["coverage", "optimiser", "endurance"]

for name in NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
