"""Formulas as terms. Equal terms are one object, so a term is a graph and `is` compares it.

Building a term folds constants and tidies signs, zeros and ones. None of that changes how it rounds.
"""

import math
import operator
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any
from weakref import WeakValueDictionary

import flint

from fuzzer.repairing.operations import CONDITIONS, OPERATIONS, Ball, precision

# A constant that is not rational is kept to so many bits.
CONSTANT_BITS = 320
_MOST_FOLDED_POWER = 64
_LARGEST_CONSTANT = 2.0**1000
_RATIONAL = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


@dataclass(frozen=True)
class ArrayStep:
    """A step that is not elementwise. `source` has {0}, {1}... for its operands. A reduction says what it reduces."""

    source: str
    reduction: str = ""
    axis: int | tuple[int, ...] | None = None
    keepdims: bool = False


class Term:
    """`op` is one of `OPERATIONS`, or else says what the `parameter` is.

    "number": a Fraction. "variable": its text. "array": an ArrayStep. "call": a `Helper`.
    """

    def __init__(self, op: str, args: tuple["Term", ...], parameter: Any) -> None:
        self.op, self.args, self.parameter = op, args, parameter
        # Python's own hash of text differs between processes, and the search should not.
        self._digest: int = hash((zlib.crc32(f"{op}{parameter}".encode()), *(each._digest for each in args)))
        self._depth: int = 1 + max((each._depth for each in args), default=0)

    @property
    def order(self) -> tuple[int, int]:
        """Simple terms sort first, and always in the same way."""
        return self._depth, self._digest

    @cached_property
    def subterms(self) -> tuple["Term", ...]:
        """Each once, operands before their users, and itself last."""
        return (*dict.fromkeys(each for arg in self.args for each in arg.subterms), self)

    @cached_property
    def cost(self) -> int:
        return sum(OPERATIONS[each.op].cost if each.op in OPERATIONS else 2 * bool(each.args) for each in self.subterms)

    @property
    def variables(self) -> list["Term"]:
        return [each for each in self.subterms if each.op == "variable"]

    @property
    def is_elementwise(self) -> bool:
        return all(each.op != "array" for each in self.subterms)

    def equals(self, value: int | Fraction) -> bool:
        return self.op == "number" and self.parameter == value

    def with_args(self, args: Iterable["Term"]) -> "Term":
        return self if (args := tuple(args)) == self.args else apply(self.op, *args, parameter=self.parameter)

    def replacing(self, changes: Mapping["Term", "Term"]) -> "Term":
        done = dict(changes)
        for each in self.subterms:
            if each not in done:
                done[each] = each.with_args([done[arg] for arg in each.args])
        return done[self]

    def mapped(self, change: Callable[["Term"], "Term"]) -> "Term":
        """With `change` applied to every subterm, operands first."""
        done: dict[Term, Term] = {}
        for each in self.subterms:
            done[each] = change(each.with_args([done[arg] for arg in each.args]))
        return done[self]

    def __repr__(self) -> str:
        return f"{self.op}{self.args}" if self.args else str(self.parameter)

    def __add__(self, other: "Operand") -> "Term":
        return apply("add", self, other)

    def __radd__(self, other: "Operand") -> "Term":
        return apply("add", other, self)

    def __sub__(self, other: "Operand") -> "Term":
        return apply("sub", self, other)

    def __rsub__(self, other: "Operand") -> "Term":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Term":
        return apply("mul", self, other)

    def __rmul__(self, other: "Operand") -> "Term":
        return apply("mul", other, self)

    def __truediv__(self, other: "Operand") -> "Term":
        return apply("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Term":
        return apply("div", other, self)

    def __pow__(self, other: "Operand") -> "Term":
        return apply("pow", self, other)

    def __neg__(self) -> "Term":
        return apply("neg", self)


Operand = Term | int | Fraction


@dataclass(frozen=True)
class Helper:
    """An elementwise function with a derivative rule of its own. A parameter that has no derivative has no slope."""

    parameters: tuple[Term, ...]
    value: Term
    slopes: tuple[Term | None, ...]


_KNOWN: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


def _made(op: str, args: tuple[Term, ...] = (), parameter: Any = None) -> Term:
    if (term := _KNOWN.get(key := (op, args, parameter))) is None:
        term = _KNOWN[key] = Term(op, args, parameter)
    return term


def number(value: int | float | Fraction) -> Term:
    """The value may be infinite or NaN, and then stays a float."""
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return _made("number", (), Fraction(value) if is_finite else _NOT_FINITE[str(value)])


_NOT_FINITE = {text: float(text) for text in ("inf", "-inf", "nan")}


def variable(text: str) -> Term:
    return _made("variable", (), text)


def is_number(term: Term) -> bool:
    """A finite one."""
    return term.op == "number" and isinstance(term.parameter, Fraction)


def is_whole(term: Term) -> bool:
    return is_number(term) and term.parameter.denominator == 1


def to_ball(value: Fraction | float) -> Ball:
    return flint.arb(flint.fmpq(value.numerator, value.denominator) if isinstance(value, Fraction) else value)


def to_fraction(ball: Ball) -> Fraction:
    """Its midpoint, or the simple fraction that the midpoint is within rounding of."""
    mantissa, exponent = ball.mid().man_exp()
    exact = int(mantissa) * Fraction(2) ** int(exponent)
    simple = exact.limit_denominator(10**18)
    return simple if abs(simple - exact) <= abs(exact) / 2 ** (CONSTANT_BITS // 2) else exact


def _folded(op: str, values: list[Fraction]) -> Term | None:
    if op in _RATIONAL:
        return number(_RATIONAL[op](*values)) if op != "div" or values[1] else None
    if op == "pow" and values[0] and values[1].denominator == 1 and abs(values[1]) <= _MOST_FOLDED_POWER:
        return number(values[0] ** values[1].numerator)
    with precision(CONSTANT_BITS):
        ball = OPERATIONS[op].ball(*map(to_ball, values))
        is_plain = ball.is_zero() or 1 / _LARGEST_CONSTANT < abs(float(ball)) < _LARGEST_CONSTANT
        return number(to_fraction(ball)) if is_plain else None


def _is_negative(term: Term) -> bool:
    return term.op == "neg" or (is_number(term) and term.parameter < 0)


def _tidied_product(op: str, a: Term, b: Term) -> Term | None:
    if b.equals(1) or a.equals(0):
        return a
    if _is_negative(a) or _is_negative(b):
        return -(apply(op, -a, b) if _is_negative(a) else apply(op, a, -b))
    if op == "div":
        return None
    if a.equals(1) or is_number(b):
        return b if a.equals(1) else b * a
    return a**2 if a is b else None


def _tidied_sum(op: str, a: Term, b: Term) -> Term | None:
    if b.equals(0) or a.equals(0):
        return a if b.equals(0) else b if op == "add" else -b
    if _is_negative(b):
        return a - -b if op == "add" else a + -b
    return b - -a if op == "add" and _is_negative(a) else None


_EVEN, _ODD = ("cos", "cosh", "abs"), ("sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh", "erf", "cbrt")


def _tidied(op: str, args: tuple[Term, ...]) -> Term | None:
    first = args[0]
    if op in ("mul", "div", "add", "sub"):
        return (_tidied_product if op in ("mul", "div") else _tidied_sum)(op, *args)
    if op == "pow":
        if args[1].equals(0) or args[1].equals(1):
            return first if args[1].equals(1) else number(1)
        is_even = is_whole(args[1]) and args[1].parameter % 2 == 0
        return first.args[0] ** args[1] if is_even and first.op in ("neg", "abs") else None
    if op == "where":
        return args[1] if args[1] is args[2] or first.equals(1) else args[2] if first.equals(0) else None
    if op in ("and", "or") and any(map(is_number, args)):
        fixed, other = sorted(args, key=is_number, reverse=True)
        return other if fixed.equals(int(op == "and")) else fixed
    if op == "neg":
        return first.args[0] if first.op == "neg" else first.args[1] - first.args[0] if first.op == "sub" else None
    if first.op == "neg" and op in (*_EVEN, *_ODD):
        return apply(op, -first) if op in _EVEN else -apply(op, -first)
    return first if op == first.op and op in ("abs", "stop") else None


def apply(op: str, *operands: Operand, parameter: Any = None) -> Term:
    args = tuple(each if isinstance(each, Term) else number(each) for each in operands)
    if op not in OPERATIONS:
        return _made(op, args, parameter)
    folded = _folded(op, [each.parameter for each in args]) if all(map(is_number, args)) else None
    return folded or _tidied(op, args) or _made(op, args, parameter)


def total(terms: Iterable[Term]) -> Term:
    return reduce(operator.add, terms, number(0))


def product(terms: Iterable[Term]) -> Term:
    return reduce(operator.mul, terms, number(1))


def reduction(name: str, term: Term, axis: int | tuple[int, ...] | None, keepdims: bool) -> Term:
    """Such as "sum" or "logsumexp". Over all axes the result is a scalar, which broadcasts as it is."""
    keepdims = keepdims and axis is not None
    home = "jax.nn" if name == "logsumexp" else "jnp"
    source = f"{home}.{name}({{0}}{f', axis={axis}' * (axis is not None)}{', keepdims=True' * keepdims})"
    return apply("array", term, parameter=ArrayStep(source, name, axis, keepdims))


def reduction_in(term: Term) -> str:
    """The name of the reduction that is this term's last step, if that is one."""
    return str(term.parameter.reduction) if term.op == "array" else ""


def rewritable(term: Term) -> list[Term]:
    """The subterms that take part in its value, and are equal to others: not those of conditions, shifts or series."""
    found, waiting = {term: None}, [term]
    while waiting:
        for arg in waiting.pop().args:
            if arg not in found and arg.op not in (*CONDITIONS, "series", "stop"):
                found[arg] = None
                waiting.append(arg)
    return [each for each in term.subterms if each in found and each.args]


def funnels(term: Term) -> list[Term]:
    """The subterms of which it is an elementwise function of one variable, innermost first, and itself last."""
    found: dict[Term, set[Term]] = {}
    for each in term.subterms:
        inner = [found[arg] for arg in each.args if arg.op != "number"] if each.op in OPERATIONS else []
        found[each] = {each} | (set.intersection(*inner) if inner else set())
    return [each for each in term.subterms if each in found[term]]
