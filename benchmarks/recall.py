"""Blind recall: how soon a run of one op, from an empty corpus, saves each known fault of that op.

A fault counts as found when a saved reproducer has its derivative order and lies where its cause acts. Faults that
this JAX lacks are sought on the interpreters in FUZZER_TEST_PYTHONS.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.watching import seconds_until
from fuzzer.execution.transforms import order_of
from fuzzer.model import Finding, Reproducer
from strategies.formats import widen

CASES = json.loads((Path(__file__).parents[1] / "tests/data/known-cases.json").read_text())


def _is_singular(a: np.ndarray) -> bool:
    return bool(np.isfinite(a).all() and np.linalg.matrix_rank(a, rtol=1e-6).min() < a.shape[-1])


def _has_negative_padding(r: SimpleNamespace) -> bool:
    return not isinstance(padding := r.kwargs.get("padding"), str) and np.min(padding) < 0


# What marks a reproducer as this very fault. `size` is the largest magnitude in the first operand.
SHOWN_BY: dict[str, Callable[[SimpleNamespace], bool]] = {
    "tanh-grad-saturated": lambda r: r.order == 1 and r.real and r.size > 2,
    "tanh-grad2-near-zero": lambda r: r.order == 2 and r.real and r.size < 0.1,
    "expm1-grad-tail": lambda r: r.order == 1 and r.real and r.x[0].min() < -2,
    "sinc-grad-small": lambda r: r.order == 1 and r.real and 0 < r.size < 0.3,
    "arcsinh-grad-large": lambda r: r.order == 1 and r.real and r.size > math.sqrt(r.format.max),
    "i0-early-overflow": lambda r: r.order == 0 and not r.finite and math.log(r.format.max) < r.size < math.inf,
    "log1p-complex-large": lambda r: r.order == 0 and not r.real and not r.finite and r.size > 1e10,
    "erfcx-zero-band": lambda r: (
        r.order == 0 and r.x[0].min() > 0 and 0.97 < r.size / math.log(r.format.max) ** 0.5 < 1.03
    ),
    "betainc-tiny-a": lambda r: r.order == 0 and 0 < r.size < 8 * r.format.smallest_normal,
    "i0-grad-at-zero": lambda r: r.order == 1 and r.size == 0,
    "betaln-grad2-equal-args": lambda r: r.order == 2 and r.finite and r.x[0].min() > 0 and np.array_equal(*r.x[:2]),
    "rel-entr-zero-p": lambda r: r.order == 0 and r.size == 0 and r.x[1].min() > 0,
    "hyp1f1-asymptotic-misuse": lambda r: r.order == 0 and abs(r.x[2]).max() >= 100 and r.x[1].max() > 5,
    "betaln-float64-accuracy": lambda r: (
        r.order == 0 and r.format.bits == 64 and min(map(np.min, r.x)) > 0 and 8 <= max(map(np.max, r.x)) < 1e4
    ),
    "binom-logpmf-large-n": lambda r: r.order == 0 and r.finite and r.x[1].max() >= 50,
    "arcsinh-complex-large": lambda r: r.order == 0 and not r.real and abs(r.x[0].imag).max() > 4,
    "gamma-negative-sign": lambda r: r.order == 0 and r.finite and r.x[0].max() < 0 and r.exact * r.got < 0,
    "expon-ppf-scale": lambda r: r.order == 0 and "scale" in r.operands,
    "det3-closed-form-cancellation": lambda r: r.order == 0 and r.finite and r.got != 0 and r.x[0].shape[-1] == 3,
    "norm-f16-narrowed-before-sqrt": lambda r: r.order == 0 and r.format.name == "float16" and not r.finite,
    "norm-f32-square-underflow": lambda r: r.order == 0 and r.size < math.sqrt(r.format.smallest_normal),
    "standardize-one-pass-variance": lambda r: (
        r.order == 0 and r.size < 1e18 and r.x[0].size > 1 and np.ptp(r.x[0].real) < r.size / 2
    ),
    "logsumexp-grad-masked-nan": lambda r: r.order == 1 and not r.finite and "where" in r.operands,
    "conv-negative-low-padding": lambda r: r.order == 0 and r.exact is not None and _has_negative_padding(r),
    "det-hessian-singular": lambda r: r.order == 2 and not r.finite and _is_singular(r.x[0]),
    "idct-f64-computed-in-f32": lambda r: r.order == 0 and r.format.bits == 64,
    "dctn-default-axes": lambda r: r.order == 0 and "s" in r.kwargs and "axes" not in r.kwargs,
    "dct-forward-norm-ignored": lambda r: r.kwargs.get("norm") == "forward",
}


def _facts(reproducer: Reproducer) -> SimpleNamespace:
    program, evidence = reproducer.case.program, reproducer.evidence
    x = [widen(each) for each in reproducer.case.inputs[: len(program.operands)]]
    has_numbers = evidence and evidence.check == "elements" and not program.format.is_complex
    got, exact = (float(evidence.got[0]), float(evidence.exact[0])) if has_numbers else (None, None)
    return SimpleNamespace(
        order=order_of(program.layers),
        format=program.format,
        real=not program.format.is_complex,
        x=x,
        size=float(np.max(abs(x[0]), initial=0)),
        operands=program.operands,
        kwargs=dict(program.kwargs),
        finite=not (evidence and any(word in evidence.got[0] for word in ("inf", "nan"))),
        got=got or 0,
        exact=exact or 0 if evidence else None,
    )


def _shows(name: str, finding: Finding) -> bool:
    return any(SHOWN_BY[name](_facts(reproducer)) for reproducer in finding.reproducers)


def _backends() -> dict[str, str]:
    """By JAX's version, this interpreter's first."""
    others = [path for path in os.environ.get("FUZZER_TEST_PYTHONS", "").split(os.pathsep) if path]
    backends: dict[str, str] = {}
    for path in (sys.executable, *others):
        version = subprocess.check_output([path, "-c", "import jax; print(jax.__version__)"], text=True).strip()
        backends.setdefault(version, "cpu" if path == sys.executable else f"python:{path}")
    return backends


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "faults", nargs="*", help="ids of known cases; by default all that are of one op and not borderline"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=30, help="of processor time for each op and seed")
    options, backends, runs = parser.parse_args(arguments), _backends(), defaultdict(list)
    faults = [case for case in CASES if case["fault"] and case["op"] and not case["borderline"]]
    for case in faults:
        if case["id"] in (options.faults or SHOWN_BY.keys() | {case["id"]}):
            runs[case["op"], next((each for each in backends if each in case["faulty_in"]), None)].append(case["id"])
    medians = []
    for (op, version), names in runs.items():
        if version is None:
            print(f"{', '.join(names)}: not sought, as no interpreter here has a JAX with it")
            continue
        goals = {name: partial(_shows, name) for name in names}
        arguments = (op, "--backend", backends[version], "--seed")
        found = [seconds_until(goals, (*arguments, seed), options.seconds) for seed in options.seeds]
        for name in names:
            times = [each.get(name, math.inf) for each in found]
            medians.append(statistics.median(times))
            print(f"{name:<32}{version:<8}{medians[-1]:5.1f} s  ({', '.join(f'{t:.1f}' for t in times)})", flush=True)
    print(f"{sum(map(math.isfinite, medians))} of {len(medians)} found within {options.seconds:g} s")


if __name__ == "__main__":
    main()
