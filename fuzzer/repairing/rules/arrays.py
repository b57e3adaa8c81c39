"""Rules for terms with reductions: fused functions, and shifting or scaling by what leaves the result unchanged.

Log-sum-exp, softmax and the variance commute with a shift of their operand, and norms with a scaling. No formula is
known here by name. Each move is tried on each operand, and kept if exact arithmetic shows that it changes nothing.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from fuzzer.repairing.balls import Inputs, as_balls, balls_among, exact_values
from fuzzer.repairing.calculus import exp, log, where
from fuzzer.repairing.operations import precision
from fuzzer.repairing.rules.polynomials import monomial_of
from fuzzer.repairing.terms import CONSTANT_BITS, ArrayStep, Term, apply, reduction, reduction_in, rewritable
from strategies.formats import Array, FloatFormat

_AGREEMENT = 1e-12
_MOST_OPERANDS, _TRIED = 4, 16


def _like(term: Term, name: str, operand: Term, keepdims: bool | None = None) -> Term:
    """A reduction over the axes that `term` reduces."""
    step = term.parameter
    return reduction(name, operand, step.axis, step.keepdims if keepdims is None else keepdims)


def _exponent_in(term: Term) -> Term | None:
    """a, if this is sum(exp(a))."""
    return term.args[0].args[0] if reduction_in(term) == "sum" and term.args[0].op == "exp" else None


def _normalised(name: str, operand: Term, over: Term) -> Term:
    return apply("array", operand, parameter=ArrayStep(f"jax.nn.{name}({{0}}, axis={over.parameter.axis})"))


def _log_of_sum(summed: Term, a: Term) -> Iterator[Term]:
    yield _like(summed, "logsumexp", a)
    # Once shifted, the largest term is 1, and the logarithm would lose the others beside it.
    shift = apply("stop", apply("finite", _like(summed, "max", a, True)))
    shifted, is_largest = a - shift, apply("eq", a, shift)
    rest = _like(summed, "sum", where(is_largest, apply("expm1", shifted), exp(shifted)))
    excess = apply("log1p", rest + (_like(summed, "sum", is_largest) - 1))
    yield apply("stop", apply("finite", _like(summed, "max", a))) + excess


def fused_reductions(term: Term) -> Iterator[Term]:
    """Some are equal to the term only for certain shapes."""
    first, last = term.args[0], term.args[-1]
    if term.op == "log" and (a := _exponent_in(first)):
        yield from _log_of_sum(first, a)
    if reduction_in(term) == "logsumexp":
        yield from _log_of_sum(term, first)
    if term.op == "div" and (a := _exponent_in(last)):
        yield _normalised("softmax", a, last) * monomial_of(first / exp(a)).term()
    if term.op == "sub" and reduction_in(last) == "logsumexp":
        yield _normalised("log_softmax", first, last)
    if term.op == "log" and first.op == "div" and (a := _exponent_in(first.args[1])):
        yield _normalised("log_softmax", a, first.args[1])
    if len(term.args) == 1 and term.op != "array" and first.op == "array" and first.args and not reduction_in(first):
        # A function may go inside a step that only picks or moves elements.
        inner = term.with_args(first.args[:1])
        yield from (first.with_args([each, *first.args[1:]]) for each in (inner, *fused_reductions(inner)))
    if term.op == "log" and reduction_in(first) == "prod":
        yield _like(first, "sum", log(apply("abs", first.args[0])))
    if reduction_in(term) == "prod":
        yield exp(_like(term, "sum", log(first)))
    if reduction_in(term) in ("sum", "mean") and first.op in ("add", "sub"):
        yield first.with_args(_like(term, reduction_in(term), arg) for arg in first.args)
    if term.op in ("add", "sub") and reduction_in(first) in ("sum", "mean") and first.parameter == last.parameter:
        yield first.with_args([term.with_args([*first.args, *last.args])])


def _scale(size: Term, fmt: FloatFormat) -> Term:
    """Kept from zero, and from where its reciprocal, which XLA may multiply by, would be flushed."""
    most = Fraction(10) ** int(0.8 * math.log10(fmt.max))
    return apply("stop", apply("min", apply("max", size, 1 / most), most))


def _moves(term: Term, fmt: FloatFormat) -> Iterator[Term]:
    steps = rewritable(term)
    reductions = [each for each in steps if reduction_in(each)]
    inner = [
        arg
        for each in reductions
        for step in rewritable(each.args[0])
        for arg in step.args[:1]
        if step.op in ("exp", "pow", "mul")
    ]
    operands = list(dict.fromkeys([*term.variables, *(x for x in inner if x.op != "number")]))[:_MOST_OPERANDS]
    for x, over in itertools.product(operands, {each.parameter.axis: each for each in reductions}.values()):
        for name in ("max", "mean"):
            kept, dropped = (
                apply("stop", apply("finite", y) if name == "max" else y)
                for y in (_like(over, name, x, keeps) for keeps in (True, False))
            )
            shifted = term.replacing({x: x - kept})
            yield from (shifted, shifted + kept, shifted + dropped)
        kept, dropped = (_scale(_like(over, "max", apply("abs", x), keeps), fmt) for keeps in (True, False))
        yield from _rescaled(term.replacing({x: x / kept}), kept, dropped)
    if not reductions and len(term.variables) > 1:
        for count in range(2, len(operands) + 1):
            for group in itertools.combinations(operands, count):
                scale = _scale(reduce(partial(apply, "max"), (apply("abs", x) for x in group)), fmt)
                yield from _rescaled(term.replacing({x: x / scale for x in group}), scale)


def _rescaled(inner: Term, *scales: Term) -> Iterator[Term]:
    yield inner
    for scale in scales:
        yield from (scale * inner, scale * inner * scale, inner / scale, inner + log(scale))


def equality_test(whole: Term, inputs: Inputs) -> Callable[[Term, Term], bool]:
    """Whether two terms are equal, shape and all, at two inputs of moderate size where `whole` is defined.

    Integers and masks stay as they are.
    """
    rng = np.random.default_rng(0)

    def mild(x: Array) -> Array:
        shape = (*x.shape[:-1], _TRIED)
        signs = np.where((x[..., np.arange(_TRIED) % x.shape[-1]] < 0) & (np.arange(_TRIED) > 1), -1, 1)
        return x[..., np.arange(_TRIED) % x.shape[-1]] if x.dtype.kind in "biu" else rng.uniform(0.1, 2, shape) * signs

    tried = {name: mild(x) for name, x in inputs.items()}
    (values,) = exact_values([whole], tried, _AGREEMENT, 0)
    lanes = np.argsort(np.isnan(values).reshape(-1, _TRIED).any(0), kind="stable")
    known = as_balls({name: x[..., lanes[:2]] for name, x in tried.items()})

    def are_equal(a: Term, b: Term) -> bool:
        try:
            with precision(CONSTANT_BITS):
                x, y = (each.astype(float) for each in balls_among([a, b], known))
        except (ValueError, IndexError):
            return False
        return x.shape == y.shape and bool(np.allclose(x, y, _AGREEMENT, 0))

    return are_equal


def array_forms(term: Term, fmt: FloatFormat, are_equal: Callable[[Term, Term], bool]) -> list[Term]:
    return [form for form in dict.fromkeys([*fused_reductions(term), *_moves(term, fmt)]) if are_equal(term, form)]
