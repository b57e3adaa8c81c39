"""Random numbers. They have no definition but JAX's, so JAX supplies them."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from fuzzer.graph.arrays import stored_as
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import Num, mp
from fuzzer.tracing.rules.elementwise import defined, lanewise
from strategies.formats import Array, widen

# The relative step of the difference that gives a sample's curvature.
_STEP, _STEP_IN_MPMATH, _BITS = 2.0**-10, 2.0**-32, 128


def _expansion(m: Arithmetic, shape: Num, sample: Num, in_logs: bool) -> tuple[Num, Num]:
    """A gamma sample's first two derivatives. JAX means it to keep its quantile as the shape moves."""

    def slope(a: Num, y: Num) -> Num:
        x = m.exp(y) if in_logs else y
        return defined("lax.random_gamma_grad")(m, a, x) / (x if in_logs else 1)

    first, move = slope(shape, sample), shape * (_STEP_IN_MPMATH if isinstance(m, Precise) else _STEP)
    return first, (slope(shape + move, sample + move * first) - slope(shape - move, sample - move * first)) / (2 * move)


@lru_cache(maxsize=4096)
def _precise_expansion(shape: float, sample: float, in_logs: bool) -> tuple[Num, Num]:
    with mp.workprec(_BITS):
        return _expansion(Precise(), mp.mpf(shape), mp.mpf(sample), in_logs)


def _gamma_series(m: Arithmetic, step: Step, key: Array, shape: Array) -> tuple[Num, Num]:
    """JAX's sample for the rounded shape, carried to the exact one by its Taylor series; and its slope there."""
    assert step.formats[0] is not None
    sample, rounded = widen(step.run_natively(key, shape)[0]), widen(stored_as(shape, step.formats[0]))
    expand: Callable[..., Num] = (
        np.frompyfunc(_precise_expansion, 3, 2) if isinstance(m, Precise) else partial(_expansion, m)
    )
    first, second = expand(rounded, sample, step.params["log_space"])
    move = shape - m.numbers(rounded)
    bend = m.where(m.isfinite(second), move * second, 0)
    return m.numbers(sample) + m.where(m.isfinite(first), move * (first + bend / 2), 0), first + bend


def _gamma_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    return lanewise(m, lambda _: _gamma_series(m, step, *operands)[1])


def _moving_parameter(step: Step) -> str | None:
    """A rejection sampler is no function of its parameter that we could evaluate more exactly."""
    is_moving = any(slot.format and slot.moves for slot in step.operands)
    return f"{step.primitive} with a parameter that depends on a float input" if is_moving else None


_RANDOM = Rule(
    lambda m, step, *operands: [widen(x) if not x.dtype.names else x for x in step.run_natively(*operands)],
    rounds=False,
    native=True,
    refuses=_moving_parameter,
)

RULES = {
    "random_gamma": Rule(lambda *given: _gamma_series(*given)[0], _gamma_slopes, native=True),
    **{f"random_{name}": _RANDOM for name in ("seed", "split", "fold_in", "bits", "poisson")},
    **dict.fromkeys(("threefry2x32", "threefry4x32", "philox2x32", "philox4x32"), _RANDOM),
    **dict.fromkeys(("rng_bit_generator", "iota_2x32_shape"), _RANDOM),
}
