"""Derivatives of elementwise terms, and the definitions of compound functions by simpler ones."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

from fuzzer.repairing.terms import Term, apply, number, total

exp, log, sqrt, sigmoid, where = (partial(apply, name) for name in ("exp", "log", "sqrt", "sigmoid", "where"))
_PI = 4 * apply("atan", 1)
_ZERO, _ONE = number(0), number(1)


def _of_larger(a: Term, b: Term) -> tuple[Term, Term]:
    """At a tie each gets half, as in JAX."""
    share = where(apply("eq", a, b), Fraction(1, 2), where(apply("lt", b, a), 1, 0))
    return share, 1 - share


# Each operation's derivative in each operand, in a form that is accurate where the operand is exact.
_SLOPES: dict[str, Callable[..., Term | tuple[Term, ...]]] = {
    "add": lambda a, b: (_ONE, _ONE),
    "sub": lambda a, b: (_ONE, -_ONE),
    "mul": lambda a, b: (b, a),
    "neg": lambda a: -_ONE,
    "pow": lambda a, b: (b * a ** (b - 1), _ZERO if b.op == "number" else a**b * log(a)),
    "exp": exp,
    "expm1": exp,
    "log": lambda a: 1 / a,
    "log1p": lambda a: 1 / (1 + a),
    "sqrt": lambda a: Fraction(1, 2) / sqrt(a),
    "cbrt": lambda a: Fraction(1, 3) / apply("cbrt", a) ** 2,
    "sin": lambda a: apply("cos", a),
    "cos": lambda a: -apply("sin", a),
    "tan": lambda a: 1 + apply("tan", a) ** 2,
    "sinh": lambda a: apply("cosh", a),
    "cosh": lambda a: apply("sinh", a),
    "tanh": lambda a: 4 * sigmoid(2 * a) * sigmoid(-2 * a),
    "asin": lambda a: 1 / sqrt(1 - a**2),
    "acos": lambda a: -1 / sqrt(1 - a**2),
    "atan": lambda a: 1 / (1 + a**2),
    "asinh": lambda a: 1 / apply("hypot", a, 1),
    "acosh": lambda a: 1 / (sqrt(a - 1) * sqrt(a + 1)),
    "atanh": lambda a: 1 / (1 - a**2),
    "abs": lambda a: where(apply("lt", a, 0), -1, 1),
    "max": _of_larger,
    "min": lambda a, b: _of_larger(b, a),
    "atan2": lambda a, b: (b / (a**2 + b**2), -a / (a**2 + b**2)),
    "hypot": lambda a, b: (a / apply("hypot", a, b), b / apply("hypot", a, b)),
    "logaddexp": lambda a, b: (sigmoid(a - b), sigmoid(b - a)),
    "sigmoid": lambda a: sigmoid(a) * sigmoid(-a),
    "softplus": sigmoid,
    "log_sigmoid": lambda a: sigmoid(-a),
    "erf": lambda a: 2 / sqrt(_PI) * exp(-(a**2)),
    "erfc": lambda a: -2 / sqrt(_PI) * exp(-(a**2)),
    "lgamma": lambda a: apply("digamma", a),
    "digamma": lambda a: apply("trigamma", a),
    **dict.fromkeys(("finite", "series"), lambda a: _ONE),
}


def _step(term: Term, inner: list[Term]) -> Term:
    """The derivative of one step, from those of its operands."""
    if term.op == "where":
        return where(term.args[0], inner[1], inner[2])
    if term.op == "div":
        # The usual quotient rule squares the divisor, which overflows early.
        return (inner[0] - term * inner[1]) / term.args[1]
    if term.op in ("cast", "series"):
        return term.with_args(inner)
    if term.op not in _SLOPES:
        return _ZERO
    slopes = _SLOPES[term.op](*term.args)
    pairs = zip(slopes if isinstance(slopes, tuple) else (slopes,), inner, strict=True)
    return total(_times(slope, each) for slope, each in pairs)


def _times(slope: Term, inner: Term) -> Term:
    return inner / slope.args[1] if slope.op == "div" and slope.args[0].equals(1) else slope * inner


def derivative(term: Term, variable: Term) -> Term:
    found = {variable: _ONE}
    for each in term.subterms:
        if each not in found:
            inner = [found[arg] for arg in each.args]
            found[each] = _ZERO if all(arg.equals(0) for arg in inner) else _step(each, inner)
    return found[term]


DEFINITIONS: dict[str, Callable[..., Term]] = {
    "expm1": lambda a: exp(a) - 1,
    "log1p": lambda a: log(1 + a),
    "sinh": lambda a: (exp(a) - exp(-a)) / 2,
    "cosh": lambda a: (exp(a) + exp(-a)) / 2,
    "tanh": lambda a: (exp(a) - exp(-a)) / (exp(a) + exp(-a)),
    "sigmoid": lambda a: 1 / (1 + exp(-a)),
    "softplus": lambda a: log(1 + exp(a)),
    "log_sigmoid": lambda a: -log(1 + exp(-a)),
    "logaddexp": lambda a, b: log(exp(a) + exp(b)),
    "tan": lambda a: apply("sin", a) / apply("cos", a),
    "asinh": lambda a: log(a + sqrt(a**2 + 1)),
    "acosh": lambda a: log(a + sqrt(a**2 - 1)),
    "atanh": lambda a: log((1 + a) / (1 - a)) / 2,
    "hypot": lambda a, b: sqrt(a**2 + b**2),
}
