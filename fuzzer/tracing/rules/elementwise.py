"""Arithmetic and the elementary functions: the catalogue's definitions, and their partial derivatives.

A slope is `slope(m, y, *operands)`, where y is the result. One that is not holomorphic gives the pair (A, B) with
dy = A dx + B conj(dx).
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fuzzer.graph.arrays import numbers, times, total
from fuzzer.graph.differences import lane_slope
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.ops.catalogue import find_op
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import NEGATIVE_ZERO, Num, mp
from fuzzer.tracing.rules import integers
from strategies.formats import Array

Slope = Callable[..., Num] | int | None
BY_DIFFERENCES = None


def defined(name: str) -> Callable[..., Num]:
    """The catalogue's definition, looked up when it is first needed."""
    return lambda m, *operands, **keywords: find_op(name).definition(m, *operands, **keywords)


def lanewise(m: Arithmetic, slope: Callable[[int], Num]) -> Linear:
    """From the partial derivative in each operand."""

    def scaled(factor: Num, change: Num) -> Num:
        return change if isinstance(factor, int) and factor == 1 else times(m, factor, change)

    def pushed(wrt: int, tangent: Num) -> Num:
        if isinstance(found := slope(wrt), tuple):
            return scaled(found[0], tangent) + scaled(found[1], m.conj(tangent))
        return scaled(found, tangent)

    def pulled(wrt: int, cotangent: Num) -> Num:
        if isinstance(found := slope(wrt), tuple):
            return scaled(found[0], cotangent) + m.conj(scaled(found[1], cotangent))
        return scaled(found, cotangent)

    return Linear(
        lambda tangents: [total(m, [pushed(k, t) for k, t in enumerate(tangents) if t is not None])],
        lambda cotangents, wanted: [pulled(k, cotangents[0]) if want else None for k, want in enumerate(wanted)],
    )


def elementwise(
    definition: str | Callable[..., Num],
    *slopes: Slope,
    integer: Callable[..., Num] | None = None,
    keywords: Sequence[str] = (),
    rounds: bool = True,
) -> Rule:
    """`definition` may be a name in the catalogue. It and the slopes also get the parameters in `keywords`."""
    function = defined(definition) if isinstance(definition, str) else definition

    def settings(step: Step) -> dict[str, Any]:
        return {key: step.params[key] for key in keywords}

    def loaded(m: Arithmetic, operands: Sequence[Array]) -> list[Num]:
        return [numbers(m, x)[()] for x in operands]

    def apply(m: Arithmetic, step: Step, *operands: Array) -> Num:
        if integer and not step.formats[0]:
            return integer(*(x.astype(step.results[0].dtype) for x in operands), **settings(step))
        return function(m, *loaded(m, operands), **settings(step))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        xs = loaded(m, operands)

        def slope(wrt: int) -> Num:
            if (given := slopes[wrt]) is BY_DIFFERENCES:
                return lane_slope(m, partial(function, m, **settings(step)), xs, wrt)
            return given(m, results[0][()], *xs, **settings(step)) if callable(given) else given

        return lanewise(m, slope)

    op = definition if isinstance(definition, str) and not keywords else None
    return Rule(apply, linearise if slopes else None, rounds, op=op)


def _signing_zeros(function: Callable[..., Num], *, flips: bool = False) -> Callable[..., Num]:
    """mpmath has one zero, but 1 / -x at x = 0 is -inf."""

    def signed(m: Arithmetic, *operands: Num) -> Num:
        result = function(m, *operands)
        if not isinstance(m, Precise) or np.all(result) or m.is_complex(result):
            return result
        negative = reduce(np.logical_xor, map(m.signbit, operands), flips)
        return np.where(np.logical_and(negative, result == 0), m.numbers(NEGATIVE_ZERO), numbers(m, result))

    return signed


def _complex(m: Arithmetic, x: Num, y: Num) -> Num:
    def joined(real: Array, imaginary: Array) -> Array:
        # Multiplying by i would turn an infinite part into NaN.
        z = np.zeros(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, np.complex64))
        z.real, z.imag = real, imaginary
        return z

    return m.elementwise(mp.mpc, joined, x, y)


def _abs(m: Arithmetic, x: Num) -> Num:
    return defined("jnp.abs")(m, x) if m.is_complex(x) else abs(x)


def _abs_slope(m: Arithmetic, y: Num, x: Num) -> Num:
    return (m.conj(m.sign(x)) / 2, m.sign(x) / 2) if m.is_complex(x) else m.sign(x)


def _share(m: Arithmetic, y: Num, own: Num, other: Num) -> Num:
    """Half at a tie. With |x|' = 0 there, a smooth function that is written with both gets its true slope."""
    return m.where(own == other, 0.5, m.where(own == y, 1, 0))


def _extreme(name: str, real: Callable[..., Num], integer: np.ufunc) -> Rule:
    return elementwise(
        lambda m, a, b: defined(name)(m, a, b) if m.is_complex(a) else real(m, a, b),
        _share,
        lambda m, y, a, b: _share(m, y, b, a),
        integer=integer,
        rounds=False,
    )


def _inverse_root(m: Arithmetic, x: Num) -> Num:
    """1 / sqrt(1 - x^2), with the cuts of asin."""
    return 1 / (m.sqrt(1 - x) * m.sqrt(1 + x))


def _angle_slope(x: Num, y: Num) -> Num:
    return x / (x * x + y * y)


def _over_pi(name: str, *slopes: Callable[..., Num]) -> Rule:
    scaled = [lambda m, *rest, slope=slope: slope(m, *rest) / m.pi for slope in slopes]
    return elementwise(lambda m, *xs: getattr(m, name)(*xs) / m.pi, *scaled)


def _horner(m: Arithmetic, x: Num, *coefficients: Num) -> Num:
    """From the constant term up."""
    return reduce(lambda value, c: value * x + c, coefficients[-2::-1], coefficients[-1]) if coefficients else 0


def _polynomial_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    x, _, *rest = operands
    return lanewise(m, lambda wrt: x ** (wrt - 1) if wrt else _horner(m, x, *(c * k for k, c in enumerate(rest, 1))))


_INVERSE_SLOPES: dict[str, tuple[Callable[..., Num], ...]] = {
    "asin": (lambda m, y, x: _inverse_root(m, x),),
    "acos": (lambda m, y, x: -_inverse_root(m, x),),
    "atan": (lambda m, y, x: 1 / (1 + x * x),),
    "atan2": (lambda m, y, a, b: _angle_slope(b, a), lambda m, y, a, b: -_angle_slope(a, b)),
}
_ADD = elementwise("jnp.add", 1, 1, integer=np.add)
_MULTIPLY_ADD = elementwise(
    lambda m, a, b, c: a * b + c, lambda m, y, a, b, c: b, lambda m, y, a, b, c: a, 1, integer=lambda a, b, c: a * b + c
)

RULES = {
    "add": _ADD,
    "add_any": _ADD,
    "sub": elementwise("jnp.subtract", 1, -1, integer=np.subtract),
    "neg": elementwise(_signing_zeros(defined("jnp.negative"), flips=True), -1, integer=np.negative, rounds=False),
    "mul": elementwise(
        _signing_zeros(defined("jnp.multiply")), lambda m, y, a, b: b, lambda m, y, a, b: a, integer=np.multiply
    ),
    "div": elementwise(
        _signing_zeros(lambda m, a, b: defined("jnp.divide")(m, a, b) if m.is_complex(b) else a / b),
        lambda m, y, a, b: 1 / b,
        lambda m, y, a, b: -y / b,
        integer=integers.quotient,
    ),
    "rem": elementwise("lax.rem", 1, lambda m, y, a, b: -m.rint((a - y) / b), integer=integers.remainder, rounds=False),
    "fma": _MULTIPLY_ADD,
    "fmuladd": _MULTIPLY_ADD,
    "polynomial": Rule(lambda m, step, *operands: _horner(m, *operands), _polynomial_slopes),
    "square": elementwise("jnp.square", lambda m, y, x: 2 * x, integer=np.square),
    "one_minus_square": elementwise(lambda m, x: (1 - x) * (1 + x), lambda m, y, x: -2 * x),
    "integer_pow": elementwise(
        "lax.integer_pow",
        lambda m, _, x, y: y * defined("lax.integer_pow")(m, x, y=y - 1) if y else 0,
        integer=lambda x, y: x**y,
        keywords=("y",),
    ),
    "pow": elementwise(
        "jnp.power",
        lambda m, y, a, b: times(m, b, defined("jnp.power")(m, a, b - 1)),
        lambda m, y, a, b: times(m, y, m.log(a)),
    ),
    "sqrt": elementwise(lambda m, x: m.where(x == 0, x, m.sqrt(x)), lambda m, y, x: 1 / (2 * y)),
    "rsqrt": elementwise("lax.rsqrt", lambda m, y, x: -y / (2 * x)),
    "cbrt": elementwise("jnp.cbrt", lambda m, y, x: 1 / (3 * y * y)),
    "abs": elementwise(_abs, _abs_slope, integer=np.abs),
    "sign": elementwise(
        "lax.sign",
        lambda m, y, x: (1 / (2 * abs(x)), -y * y / (2 * abs(x))) if m.is_complex(x) else 0,
        integer=np.sign,
    ),
    "max": _extreme("jnp.maximum", Arithmetic.maximum, np.maximum),
    "min": _extreme("jnp.minimum", Arithmetic.minimum, np.minimum),
    "clamp": elementwise(
        "lax.clamp",
        lambda m, y, low, x, high: m.numbers(np.logical_and(x < low, low < high)),
        lambda m, y, low, x, high: m.numbers(y == x),
        lambda m, y, low, x, high: m.numbers(np.logical_and(y != x, y == high)),
        integer=lambda low, x, high: np.minimum(np.maximum(x, low), high),
        rounds=False,
    ),
    "floor": elementwise("jnp.floor", rounds=False),
    "ceil": elementwise("jnp.ceil", rounds=False),
    "round": elementwise("lax.round", keywords=("rounding_method",), rounds=False),
    "real": elementwise("jnp.real", lambda m, y, x: (0.5, 0.5), rounds=False),
    "imag": elementwise("jnp.imag", lambda m, y, x: (-0.5j, 0.5j), rounds=False),
    "conj": elementwise("jnp.conj", lambda m, y, x: (0, 1), rounds=False),
    "complex": elementwise(_complex, 1, lambda m, y, a, b: 1j, rounds=False),
    "exp": elementwise("jnp.exp", lambda m, y, x: y),
    "exp2": elementwise("jnp.exp2", lambda m, y, x: y * m.log(2)),
    "expm1": elementwise("jnp.expm1", lambda m, y, x: m.exp(x)),
    "exp2m1": elementwise(lambda m, x: m.expm1(x * m.log(2)), lambda m, y, x: m.power(2, x) * m.log(2)),
    "log": elementwise("jnp.log", lambda m, y, x: 1 / x),
    "log2": elementwise("jnp.log2", lambda m, y, x: 1 / (x * m.log(2))),
    "log1p": elementwise("jnp.log1p", lambda m, y, x: 1 / (1 + x)),
    "log2p1": elementwise(lambda m, x: m.log1p(x) / m.log(2), lambda m, y, x: 1 / ((1 + x) * m.log(2))),
    "logistic": elementwise("lax.logistic", lambda m, y, x: y * defined("lax.logistic")(m, -x)),
    "sin": elementwise("jnp.sin", lambda m, y, x: m.cos(x)),
    "cos": elementwise("jnp.cos", lambda m, y, x: -m.sin(x)),
    "tan": elementwise("jnp.tan", lambda m, y, x: (1 / m.cos(x)) ** 2),
    "sinpi": elementwise(lambda m, x: m.sinpi(x), lambda m, y, x: m.cospi(x) * m.pi),
    "cospi": elementwise(lambda m, x: m.cospi(x), lambda m, y, x: -m.sinpi(x) * m.pi),
    "tanpi": elementwise(lambda m, x: m.sinpi(x) / m.cospi(x), lambda m, y, x: (1 + y * y) * m.pi),
    **{name: elementwise(f"jnp.{name}", *slopes) for name, slopes in _INVERSE_SLOPES.items()},
    **{f"{name}pi": _over_pi(name, *slopes) for name, slopes in _INVERSE_SLOPES.items()},
    "sinh": elementwise("jnp.sinh", lambda m, y, x: m.cosh(x)),
    "cosh": elementwise("jnp.cosh", lambda m, y, x: m.sinh(x)),
    "tanh": elementwise("jnp.tanh", lambda m, y, x: (1 / m.cosh(x)) ** 2),
    "asinh": elementwise("jnp.asinh", lambda m, y, x: 1 / m.cosh(y)),
    "acosh": elementwise("jnp.acosh", lambda m, y, x: 1 / (m.sqrt(x - 1) * m.sqrt(x + 1))),
    "atanh": elementwise("jnp.atanh", lambda m, y, x: 1 / ((1 - x) * (1 + x))),
    "stop_gradient": Rule(lambda m, step, x: m.hold(x), rounds=False),
}
