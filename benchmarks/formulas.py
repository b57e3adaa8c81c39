"""Published formulas, with a range for each operand, for the benchmark of repairs.

The mathematics is from chapter 3 of Hamming's "Numerical Methods for Scientists and Engineers" and from the suites of
FPBench and Herbie. The ranges are ours: narrow where the source's are, and otherwise most often every finite float32
for a lone operand, and magnitudes up to 1e6 for several. Every third formula was held out while the rules were tuned.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax.numpy import arccos, arctan, cbrt, cos, exp, log, sin, sqrt, tan

ALL, POSITIVE, PAST_ONE = (-3e38, 3e38), (1.2e-38, 3e38), (1, 3e38)
WIDE, SIZE, UNIT, INSIDE = (-1e6, 1e6), (1e-6, 1e6), (0, 1), (-0.999999, 0.999999)


class Formula(NamedTuple):
    name: str
    function: Callable[..., Any]
    ranges: tuple[tuple[float, float], ...]


def _of(name: str, function: Callable[..., Any], *ranges: tuple[float, float]) -> Formula:
    return Formula(name, function, ranges)


def _heron(a: Any, b: Any, c: Any) -> Any:
    s = (a + b + c) / 2
    return sqrt(s * (s - a) * (s - b) * (s - c))


def _doppler(u: Any, v: Any, t: Any) -> Any:
    speed = 331.4 + 0.6 * t
    return -speed * v / ((speed + u) * (speed + u))


HAMMING = (
    _of("2sqrt", lambda x: sqrt(x + 1) - sqrt(x), POSITIVE),
    _of("2sin", lambda x, eps: sin(x + eps) - sin(x), (-1e4, 1e4), (-1, 1)),
    _of("tanhf", lambda x: (1 - cos(x)) / sin(x), (-3, 3)),
    _of("2atan", lambda n: arctan(n + 1) - arctan(n), POSITIVE),
    _of("2isqrt", lambda x: 1 / sqrt(x) - 1 / sqrt(x + 1), POSITIVE),
    _of("2frac", lambda x: 1 / (x + 1) - 1 / x, ALL),
    _of("2tan", lambda x, eps: tan(x + eps) - tan(x), (-1e4, 1e4), (-1, 1)),
    _of("3frac", lambda x: 1 / (x + 1) - 2 / x + 1 / (x - 1), ALL),
    _of("2cbrt", lambda x: cbrt(x + 1) - cbrt(x), POSITIVE),
    _of("2cos", lambda x, eps: cos(x + eps) - cos(x), (-1e4, 1e4), (-1, 1)),
    _of("2log", lambda n: log(n + 1) - log(n), POSITIVE),
    _of("exp2", lambda x: exp(x) - 2 + exp(-x), ALL),
    _of("cos2", lambda x: (1 - cos(x)) / (x * x), ALL),
    _of("expm1", lambda x: exp(x) - 1, ALL),
    _of("expq2", lambda x: exp(x) / (exp(x) - 1), ALL),
    _of("logq", lambda eps: log((1 - eps) / (1 + eps)), INSIDE),
    _of("logs", lambda n: (n + 1) * log(n + 1) - n * log(n) - 1, PAST_ONE),
    _of("invcot", lambda x: 1 / x - 1 / tan(x), (-0.026, 0.026)),
    _of("qlog", lambda x: log(1 - x) / log(1 + x), INSIDE),
    _of("sintan", lambda x: (x - sin(x)) / (x - tan(x)), (-1.5, 1.5)),
    _of("sqrtexp", lambda x: sqrt((exp(2 * x) - 1) / (exp(x) - 1)), ALL),
    _of("expax", lambda a, x: exp(a * x) - 1, WIDE, WIDE),
    _of("quadp", lambda a, b, c: (-b + sqrt(b * b - 4 * a * c)) / (2 * a), SIZE, WIDE, WIDE),
    _of("quadm", lambda a, b, c: (-b - sqrt(b * b - 4 * a * c)) / (2 * a), SIZE, WIDE, WIDE),
    _of("2nthrt", lambda x, n: (x + 1) ** (1 / n) - x ** (1 / n), SIZE, (1, 100)),
    _of(
        "expq3",
        lambda a, b, eps: eps * (exp((a + b) * eps) - 1) / ((exp(a * eps) - 1) * (exp(b * eps) - 1)),
        *((0.01, 10), (0.01, 10), (-1, 1)),
    ),
    _of("quad2p", lambda a, b, c: (-b + sqrt(b * b - a * c)) / a, SIZE, WIDE, WIDE),
)
FPBENCH = (
    _of("logexp", lambda x: log(1 + exp(x)), (-8, 8)),
    _of("exp1x", lambda x: (exp(x) - 1) / x, (0.01, 0.5)),
    _of("exp1x_log", lambda x: (exp(x) - 1) / log(exp(x)), (0.01, 0.5)),
    _of("sqrt_add", lambda x: 1 / (sqrt(x + 1) + sqrt(x)), (1, 1000)),
    _of("intro-example", lambda t: t / (t + 1), (0, 999)),
    _of("nonlin2", lambda x, y: (x * y - 1) / ((x * y) * (x * y) - 1), (1.001, 2), (1.001, 2)),
    _of("x_by_xy", lambda x, y: x / (x + y), (1, 4), (1, 4)),
    _of("hypot", lambda x, y: sqrt(x * x + y * y), (1, 100), (1, 100)),
    _of("verhulst", lambda x: 4 * x / (1 + x / 1.11), (0.1, 0.3)),
    _of("predatorPrey", lambda x: 4 * x * x / (1 + (x / 1.11) * (x / 1.11)), (0.1, 0.3)),
    _of("doppler1", _doppler, (-100, 100), (20, 20000), (-30, 50)),
    _of("triangle", _heron, (9, 9.001), (4.71, 4.89), (4.71, 4.89)),
    _of("test05_nonlin1", lambda x: (x - 1) / (x * x - 1), (1.00001, 2)),
    _of("complex square root", lambda re, im: 0.5 * sqrt(2 * (sqrt(re * re + im * im) + re)), WIDE, WIDE),
    _of("complex sine", lambda re, im: 0.5 * sin(re) * (exp(-im) - exp(im)), WIDE, (-80, 80)),
    _of(
        "clustering",
        lambda s, t, up, down: (
            (1 / (1 + exp(-s))) ** up
            * (1 - 1 / (1 + exp(-s))) ** down
            / ((1 / (1 + exp(-t))) ** up * (1 - 1 / (1 + exp(-t))) ** down)
        ),
        *((-20, 20), (-20, 20), (0.1, 3), (0.1, 3)),
    ),
    _of("hyperbolic sine", lambda x: (exp(x) - exp(-x)) / 2, ALL),
    _of("hyperbolic tangent", lambda x: (exp(x) - exp(-x)) / (exp(x) + exp(-x)), ALL),
    _of("hyperbolic secant", lambda x: 2 / (exp(x) + exp(-x)), ALL),
    _of("hyperbolic arcsine", lambda x: log(x + sqrt(x * x + 1)), ALL),
    _of("hyperbolic arccosine", lambda x: log(x + sqrt(x * x - 1)), PAST_ONE),
    _of("hyperbolic arctangent", lambda x: 0.5 * log((1 + x) / (1 - x)), INSIDE),
    _of("hyperbolic arcsecant", lambda x: log(1 / x + sqrt(1 - x * x) / x), (1.2e-38, 1)),
    _of("Kahan's exp quotient", lambda x: (exp(x) - 1) / x, ALL),
    _of("log(1 + x)", lambda x: log(1 + x), (-0.999999, 3e38)),
    _of("logistic function", lambda x: 2 / (1 + exp(-2 * x)) - 1, ALL),
    _of("complex modulus", lambda re, im: sqrt(re * re + im * im), ALL, ALL),
    _of("complex logarithm", lambda re, im: log(sqrt(re * re + im * im)), WIDE, WIDE),
    _of("difference of squares", lambda a, b: a * a - b * b, WIDE, WIDE),
    _of("expanding a square", lambda x: (x + 1) * (x + 1) - 1, ALL),
    _of("asymptote A", lambda x: 1 / (x + 1) - 1 / (x - 1), ALL),
    _of("asymptote C", lambda x: x / (x + 1) - (x + 1) / (x - 1), ALL),
    _of("cancel like terms", lambda x: (1 + x) - x, ALL),
    _of("x / (x^2 + 1)", lambda x: x / (x * x + 1), ALL),
    _of("logistic regression", lambda x, y: log(1 + exp(x)) - x * y, WIDE, UNIT),
    _of("logistic distribution", lambda x, s: exp(-x / s) / (s * (1 + exp(-x / s)) ** 2), WIDE, SIZE),
    _of("x - sqrt(x^2 - eps)", lambda x, eps: x - sqrt(x * x - eps), (1, 1e9), (-1, 1)),
    _of("(x - sin x) / tan x", lambda x: (x - sin(x)) / tan(x), (-1, 1)),
    _of("1 - sqrt(1 - x^2)", lambda x: 1 - sqrt(1 - x * x), INSIDE),
    _of("acos(1 - x)", lambda x: arccos(1 - x), UNIT),
    _of("log(sinh x / x)", lambda x: log((exp(x) - exp(-x)) / (2 * x)), (-80, 80)),
    _of("x - sin x", lambda x: x - sin(x), (-1000, 1000)),
    _of("(x + eps)^2 - x^2", lambda x, eps: (x + eps) ** 2 - x**2, WIDE, (-1, 1)),
    _of("logit", lambda x: -log(1 / x - 1), (1.2e-38, 0.999999)),
)
FORMULAS = HAMMING + FPBENCH
SEEN, HELD_OUT = tuple(each for k, each in enumerate(FORMULAS) if k % 3 != 2), FORMULAS[2::3]
