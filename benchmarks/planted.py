"""How soon a run of one op finds a fault that was planted in it, and what runs of the same ops find unspoiled.

A finding counts only if it fails with the fault planted and passes without.
"""

import argparse
import math
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.watching import campaign, seconds_until
from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.model import Finding, Verdict

# Only the runner is spoiled. `smooth_window` compares nothing with its middle, so the jaxpr does not give it away.
_SITECUSTOMIZE = """
import sys
if any(word.endswith("child.py") for word in sys.orig_argv):
    import jax, jax.numpy as jnp, jax.scipy.special, jax.scipy.linalg, numpy as np

    def off(y, where=True, by=0.01):
        return y * (1 + by * jnp.asarray(where)).astype(y.dtype)

    def smooth_window(x, middle, width):
        near = jnp.clip(jnp.real(x), -1e4, 1e4).astype("float32")
        return jax.lax.stop_gradient(jnp.exp(-(((near - middle) / width) ** 2)))

    def with_slope(f, slope):
        spoiled = jax.custom_jvp(f)
        spoiled.defjvp(lambda x, t: (spoiled(x[0]), (slope(x[0]) * t[0]).astype(x[0].dtype)))
        return spoiled

    def with_batching(f, rule):
        spoiled = jax.custom_batching.custom_vmap(f)
        spoiled.def_vmap(lambda size, batched, x: (rule(x), True))
        return spoiled

    f = {op}
    {op} = {spoiled}
"""


@dataclass(frozen=True)
class Fault:
    """`spoiled` is an expression for the op, in which `f` is the sound one."""

    kind: str
    op: str
    spoiled: str


FAULTS = (
    Fault("a few lost bits", "jnp.exp", "lambda x: off(f(x), by=3e-5)"),
    Fault("a window of 1%", "jnp.cos", "lambda x: off(f(x), (x.real > 3.3) & (x.real < 3.33))"),
    Fault("a window of 0.001%", "jnp.arctan", "lambda x: off(f(x), (x.real > 517.31) & (x.real < 517.315))"),
    Fault("a hidden window of 0.1%", "jnp.cbrt", "lambda x: off(f(x), smooth_window(x, 7.7, 0.004))"),
    Fault("a hidden narrow peak", "jnp.exp", "lambda x: off(f(x), 1 / (1 + ((x - 0.6180339) / 1e-6) ** 2), 2e-4)"),
    Fault("one input", "jnp.cos", "lambda x: off(f(x), x == 41.625)"),
    Fault("zero", "jnp.cbrt", "lambda x: f(x) + (x == 0).astype(x.dtype)"),
    Fault("tied operands", "jnp.subtract", "lambda x, y: f(x, y) + (x == y).astype(x.dtype)"),
    Fault("an overflow inside", "jnp.abs", "lambda x: jnp.sqrt(x * x) if x.dtype == 'float32' else f(x)"),
    Fault("a cancellation near 0", "jnp.log1p", "lambda x: jnp.log(1 + x) if x.dtype == 'float32' else f(x)"),
    Fault("only bfloat16", "jnp.sqrt", "lambda x: off(f(x), x.dtype == 'bfloat16', 0.15)"),
    Fault("only float16", "jnp.sum", "lambda a, **k: off(f(a, **k), a.dtype == 'float16', 0.1)"),
    Fault(
        "only float64", "jnp.cos", "lambda x: f(x).astype('float32').astype(x.dtype) if x.dtype == 'float64' else f(x)"
    ),
    Fault("only complex128", "jnp.exp", "lambda x: f(x.conj() if x.dtype == 'complex128' else x)"),
    Fault("a wrong dtype", "jnp.mean", "lambda a, **k: f(a.astype('float32') if a.dtype == 'bfloat16' else a, **k)"),
    Fault("batches", "jnp.cbrt", "with_batching(f, lambda x: f(x)[::-1])"),
    Fault(
        "one batch axis",
        "jnp.cumsum",
        "lambda a, **k: off(f(a, **k), getattr(a, 'batch_dim', 0) == 1)",
    ),
    Fault("the last member of a batch", "jnp.floor", "with_batching(f, lambda x: f(x).at[-1].add(len(x) > 1))"),
    Fault("only under jit", "jnp.negative", "lambda x: off(f(x), 'Jaxpr' in type(x).__name__)"),
    Fault("the keyword ddof", "jnp.var", "lambda a, ddof=0, **k: f(a, **k)"),
    Fault("the keyword where", "jnp.sum", "lambda a, where=None, **k: f(a, **k)"),
    Fault("the keyword initial", "jnp.max", "lambda a, **k: off(f(a, **k), 'initial' in k)"),
    Fault("one axis", "jax.nn.softmax", "lambda x, axis=-1, **k: f(x, axis=-1 if axis == -2 else axis, **k)"),
    Fault("one norm", "jnp.fft.fft", "lambda a, norm=None, **k: f(a, norm=None if norm == 'forward' else norm, **k)"),
    Fault("past 512 elements", "jnp.sum", "lambda a, **k: f(a, **k) + (a.size > 512)"),
    Fault("past 4096 elements", "jnp.max", "lambda a, **k: off(f(a, **k), a.size > 4096)"),
    Fault("an inner size past 32", "jnp.matmul", "lambda a, b, **k: off(f(a, b, **k), a.shape[-1] > 32)"),
    Fault("a side past 8", "jnp.linalg.inv", "lambda a: off(f(a), a.shape[-1] > 8)"),
    Fault("a first derivative", "jnp.sin", "with_slope(f, lambda x: jnp.cos(x) * 1.001)"),
    Fault("a derivative in a window", "jnp.exp", "with_slope(f, lambda x: off(f(x), smooth_window(x, -12.5, 0.05)))"),
    Fault("only the second derivative", "jnp.sin", "with_slope(f, with_slope(jnp.cos, lambda x: -1.01 * f(x)))"),
    Fault("one operand's derivative", "jnp.multiply", "lambda x, y: f(x, y + 0.01 * (y - jax.lax.stop_gradient(y)))"),
    Fault(
        "a one-pass variance",
        "jnp.var",
        "lambda a, **k: f(a, **k) if k or a.dtype != 'float32' else jnp.mean(a * a) - jnp.mean(a) ** 2",
    ),
    Fault(
        "normal equations",
        "jnp.linalg.solve",
        "lambda a, b: f(a.conj().T @ a, a.conj().T @ b) if a.ndim == 2 else f(a, b)",
    ),
    Fault(
        "only when ill-conditioned",
        "jnp.linalg.inv",
        "lambda a: off(f(a), (jnp.linalg.cond(jax.lax.stop_gradient(a)) > 1e9)[..., None, None] & (a.itemsize == 8))",
    ),
    Fault(
        "a softmax that is not shifted",
        "jax.nn.softmax",
        "lambda x, **k: f(x, **k) if k else jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)",
    ),
)


def _is_planted(checker: Checker, finding: Finding) -> bool:
    return any(checker.check(each.case, REPLAYING).verdict is Verdict.PASS for each in finding.reproducers)


def _public(op: str) -> str:
    return op.replace("jnp.", "jax.numpy.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="only the faults whose kind has one of these in it")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=30, help="of processor time for each fault")
    parser.add_argument("--unspoiled", default="3m", help="how long to run the same ops unspoiled, or 0")
    options, times = parser.parse_args(arguments), []
    faults = [fault for fault in FAULTS if any(kind in fault.kind for kind in options.kinds or [""])]
    with Checker() as sound, tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        for number, fault in enumerate(faults):
            site = Path(folder, "sitecustomize.py")
            site.write_text(_SITECUSTOMIZE.format(op=fault.op, spoiled=fault.spoiled))
            # Python knows a cached module by its size and the second of its last change.
            os.utime(site, (number, number))
            goal, run = {"": partial(_is_planted, sound)}, (fault.op, "--seed", options.seed)
            times.append(seconds_until(goal, run, options.seconds, {"PYTHONPATH": path}).get("", math.inf))
            print(f"{fault.kind:<32}{fault.op:<20}{times[-1]:5.1f} s", flush=True)
    print(f"{sum(map(math.isfinite, times))} of {len(times)} found within {options.seconds:g} s")
    if options.unspoiled != "0":
        summary = campaign(
            *{_public(fault.op) for fault in faults}, "--time", options.unspoiled, "--seed", options.seed
        )
        print(f"Unspoiled, {summary['cases']:,} cases gave these findings, each a real fault or a false alarm:")
        for finding in summary["findings"]:
            print(f"  {finding['severity']:<7}{finding['title']}: {finding['reason']}")


if __name__ == "__main__":
    main()
