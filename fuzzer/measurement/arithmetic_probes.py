"""What a backend's products, subnormals and reductions really do, beside what the judge assumes of them.

Each probe is one jitted call on numbers that make the answer plain, and needs no oracle. A product with the identity
shows how many bits of an operand are kept. The sum of 2^k, 1 and -2^k is 1 in every order only if the accumulator has
more than k bits.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzer.execution.runner import Runner
from strategies.formats import FORMATS, Array, FloatFormat, widen

_DTYPES = ("float16", "bfloat16", "float32", "float64")
# Large enough for a GPU to choose its tensor cores.
_SIDE = 128
_LONG, _REPEATS = 1_000_000, 5
_SINGLE = FORMATS["float32"]
_PRODUCTS = {
    "matrix times matrix": "jnp.stack([jnp.dot(x, y, precision={0!a}), jnp.dot(y, x, precision={0!a})])",
    "matrix times vector": "jnp.dot(y, x[0], precision={0!a})",
    "convolution": "jax.lax.conv(x.T[None], y[..., None], (1,), 'VALID', precision={0!a})[0].T",
}


class Reading(NamedTuple):
    """`assumed` is empty where the judge allows for anything."""

    value: float | bool
    text: str
    assumed: str = ""
    is_allowed: bool = True


@dataclass(frozen=True)
class Probe:
    """If the backend could not run it, it has no `value`, `text` says why, and `is_allowed` is None."""

    topic: str
    name: str
    dtype: str
    value: float | bool | None
    text: str
    assumed: str = ""
    is_allowed: bool | None = None


class _NotRun(Exception):
    pass


def _bits(roundoff: float) -> int:
    return math.floor(-math.log2(roundoff))


def _at_least(bits: int, least: int, text: str = "") -> Reading:
    return Reading(bits, text or f"{bits} bits", f"{least} bits or more", bits >= least)


class _Prober:
    def __init__(self, runner: Runner, fmt: FloatFormat) -> None:
        self._runner, self._fmt, self._own_bits = runner, fmt, _bits(fmt.unit_roundoff)
        self._rng = np.random.default_rng(0)

    def _call(self, expression: str, x: Array, y: Array | float = 0.0) -> Array:
        inputs = [each if np.asarray(each).dtype == np.int32 else self._fmt.round(each) for each in (x, y)]
        outcome = self._runner.call(f"jax.jit(lambda x, y: {expression})", inputs, x64=self._fmt.bits == 64)
        if outcome.problem:
            raise _NotRun(outcome.message)
        return widen(outcome.outputs[0])

    def operand_bits(self, expression: str, precision: str) -> Reading:
        x, backend = widen(self._fmt.round(self._rng.uniform(1, 2, (_SIDE, _SIDE)))), self._runner.backend
        got = self._call(expression.format(precision), x, np.eye(_SIDE))
        error = float(np.nan_to_num(abs(got / (x[0] if got.ndim == 1 else x) - 1).max(), nan=1, posinf=1))
        granted = {"default": backend.product_roundoff, "high": backend.high_product_roundoff}.get(precision)
        least = _bits(granted) if granted and self._fmt is _SINGLE else self._own_bits
        return _at_least(_bits(max(error, self._fmt.unit_roundoff)), least)

    def accumulator_bits(self, expression: str, least: int) -> Reading:
        """Each of the three terms comes last in some row, and far from the others in some row."""
        small = 2.0**-12
        most = min(64, math.floor(math.log2(self._fmt.max) - math.log2(small)))
        places = [order for three in ((0, 1, 2), (0, _SIDE // 2, _SIDE - 1)) for order in itertools.permutations(three)]
        x = np.zeros((most, len(places), _SIDE))
        for k, (row, at) in itertools.product(range(most), enumerate(places)):
            x[k, row, list(at)] = small * 2.0**k, small, -small * 2.0**k
        got = self._call(expression, x.reshape(-1, _SIDE), np.ones((_SIDE, _SIDE))).reshape(most, -1)
        bits = int(np.cumprod((got == small).all(1)).sum())
        return _at_least(bits, least, f"{bits} bits or more" * (bits == most))

    def fuses(self) -> Reading:
        x = np.full(_SIDE, 1 + 2.0 ** -(self._own_bits // 2 + 1))
        is_fused = bool(np.all(self._call("x * x - y", x, np.ones(_SIDE)) > 2 * (x - 1)))
        return Reading(is_fused, "rounded once" if is_fused else "rounded twice")

    def keeps(self, x: float, y: float) -> Reading:
        is_kept = bool(np.all(self._call("x * y", np.full(_SIDE, x), np.full(_SIDE, y)) == x * y))
        may_flush = self._fmt.smallest_normal <= _SINGLE.smallest_normal or self._runner.backend.platform == "tpu"
        return Reading(
            is_kept, "kept" if is_kept else "flushed to zero", "kept" * (not may_flush), is_kept or may_flush
        )

    def long_sum(self) -> Reading:
        """Equal terms round alike, so adding them in turn loses thousands of roundoffs, and a tree loses few."""
        x = widen(self._fmt.round(np.full(_LONG, 0.01)))
        roundoffs = float(abs(self._call("jnp.sum(x)", x) / (x[0] * _LONG) - 1)) / self._fmt.unit_roundoff
        return Reading(round(roundoffs, 1), f"off by {roundoffs:,.1f} roundoffs")

    def repeats(self, expression: str) -> Reading:
        x, places = self._rng.normal(size=_LONG // 16), self._rng.integers(0, 4, _LONG // 16, np.int32)
        is_same = len({self._call(expression, x, places).tobytes() for _ in range(_REPEATS)}) == 1
        return Reading(is_same, f"{'the same' if is_same else 'other'} bits in {_REPEATS} runs")

    def probes(self) -> Iterator[tuple[str, str, Callable[[], Reading]]]:
        fmt, own = self._fmt, self._own_bits
        precisions = ("default", "high", "highest") if fmt is _SINGLE else ("default",)
        for (name, expression), precision in itertools.product(_PRODUCTS.items(), precisions):
            yield "products", f"{name}, {precision}", partial(self.operand_bits, expression, precision)
        wide = max(own, _bits(_SINGLE.unit_roundoff))
        yield "products", "accumulator", partial(self.accumulator_bits, "jnp.dot(x, y)", wide)
        yield "products", "x * x - y", self.fuses
        yield "subnormals", "as operands", partial(self.keeps, fmt.smallest_normal / 4, 16)
        yield "subnormals", "as results", partial(self.keeps, fmt.smallest_normal, 1 / 4)
        yield "reductions", "accumulator of jnp.sum", partial(self.accumulator_bits, "jnp.sum(x, 1)", wide)
        yield "reductions", "accumulator of cumsum", partial(self.accumulator_bits, "jnp.cumsum(x, 1)[:, -1]", own)
        yield "reductions", "a million equal terms", self.long_sum
        yield "reductions", "sum, repeated", partial(self.repeats, "jnp.sum(x)")
        yield "reductions", "scatter-add, repeated", partial(self.repeats, "jnp.zeros(4, x.dtype).at[y].add(x)")


def probe_arithmetic(runner: Runner) -> list[Probe]:
    """Raises UsageError if the backend does not work here."""
    found = []
    for dtype in _DTYPES:
        for topic, name, probe in _Prober(runner, FORMATS[dtype]).probes():
            try:
                reading = probe()
            except _NotRun as error:
                found.append(Probe(topic, name, dtype, None, f"not run: {error}"))
                continue
            if dtype == "float64" and not runner.backend.has_doubles:
                reading = Reading(reading.value, reading.text)
            found.append(Probe(topic, name, dtype, *reading))
    return found
