"""What JAX gives for terms, one step at a time, and which of those steps lose digits or leave the range."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fuzzer.repairing.balls import Inputs, function_of
from fuzzer.repairing.operations import OPERATIONS
from fuzzer.repairing.terms import Term, apply, is_number, is_whole
from strategies.formats import Array, FloatFormat

# A sum that is this much smaller than its operand, or a logarithm this small, magnifies earlier roundings 16 times.
_CANCELLED = 1 / 16
_MAY_UNDERFLOW = ("mul", "div", "pow", "exp", "sigmoid", "erfc", "softplus", "log_sigmoid")


@cache
def _compiled(source: str, count: int, is_elementwise: bool) -> Callable[..., Any]:
    function = function_of(source, count, jnp, jax)
    if is_elementwise:
        return jax.jit(function)
    if not count:
        return jax.jit(lambda: jnp.asarray(function())[..., None])

    def lane_by_lane(*operands: Any) -> Any:
        lanes = max(x.shape[-1] for x in operands)
        return jax.vmap(function, -1, -1)(*(jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in operands))

    return jax.jit(lane_by_lane)


def _simplified(term: Term) -> Term:
    """One of the rewrites of XLA's algebraic simplifier that change a result by more than a rounding."""
    a, b = (*term.args, term, term)[:2]
    if term.op == "div" and not is_number(b):
        if b.op == "exp":
            return _simplified(a * apply("exp", -b.args[0]))
        if b.op == "div" and not is_number(b.args[1]):
            return _simplified(a * b.args[1] / b.args[0])
        if a.op == "div" and not is_number(a.args[1]):
            return a.args[0] / (a.args[1] * b)
    if term.op == "mul" and a.op == b.op == "exp":
        return apply("exp", a.args[0] + b.args[0])
    if term.op == "pow" and a.op == "exp" and b.equals(2):
        return apply("exp", 2 * a.args[0])
    if term.op in ("add", "sub") and is_number(b) and a.op in ("add", "sub"):
        if is_number(a.args[1]):
            return a.args[0] + apply(term.op, apply(a.op, 0, a.args[1]), b)
        if is_number(a.args[0]):
            return apply(a.op, apply(term.op, a.args[0], b), a.args[1])
    return term


@lru_cache(maxsize=4096)
def as_compiled(term: Term) -> Term:
    """What jit is expected to make of it. This only steers the search: a repair is verified under the real jit."""
    return term.mapped(_simplified)


class _Value(NamedTuple):
    stored: Any
    wide: Array
    # For each input, how many of the steps that lead here are in trouble.
    troubles: Array


class Floats:
    """Terms on one sample of inputs. A subterm is computed once, until `forget`."""

    def __init__(self, inputs: Inputs, fmt: FloatFormat) -> None:
        self._format, self._count = fmt, next(iter(inputs.values())).shape[-1]
        self._none = np.zeros(self._count, np.float32)
        self._given = {name: _Value(jnp.asarray(x), x.astype(float), self._none) for name, x in inputs.items()}
        self._known = dict(self._given)

    def forget(self) -> None:
        self._known = dict(self._given)

    def values(self, term: Term) -> Array:
        """In float64. Raises TypeError or ValueError if its shapes do not fit."""
        return self._value(term).wide

    def stored(self, term: Term) -> Array:
        """In the term's own dtype."""
        return np.asarray(self._value(term).stored)

    def dtype(self, term: Term) -> str | None:
        """None for a term made of plain numbers, which takes the dtype of whatever it meets."""
        stored = self._value(term).stored
        return None if getattr(stored, "weak_type", True) else str(stored.dtype)

    def troubles(self, term: Term) -> Array:
        return self._value(term).troubles

    @np.errstate(all="ignore")
    def _value(self, term: Term) -> _Value:
        for each in () if term in self._known else term.subterms:
            if each not in self._known:
                self._known[each] = self._computed(each, [self._known[arg] for arg in each.args])
        return self._known[term]

    def _computed(self, term: Term, operands: list[_Value]) -> _Value:
        if term.op == "number":
            return _Value(float(term.parameter), np.array([float(term.parameter)]), self._none)
        if term.op == "series":
            return operands[0]
        if term.op == "call":
            return self._value(
                term.parameter.value.replacing(dict(zip(term.parameter.parameters, term.args, strict=True)))
            )
        stored = [each.stored for each in operands]
        if term.op == "array":
            result = _compiled(term.parameter.source, len(stored), False)(*map(jnp.atleast_1d, stored))
        elif term.op == "pow" and is_whole(term.args[1]):
            result = _compiled(f"{{0}} ** {term.args[1].parameter}", 1, True)(stored[0])
        else:
            source = OPERATIONS[term.op].source.replace("{parameter}", str(term.parameter))
            result = _compiled(source, len(stored), True)(*stored)
        wide = np.atleast_1d(np.asarray(result, float))
        return _Value(result, wide, self._troubles(term, wide, operands))

    def _troubles(self, term: Term, result: Array, operands: list[_Value]) -> Array:
        if term.op == "where" and result.ndim == 1:
            return np.where(operands[0].wide, operands[1].troubles, operands[2].troubles)
        own = ~np.isfinite(result)
        for each in operands if own.any() else ():
            own = own & (
                np.isfinite(each.wide)
                if term.op != "array"
                else np.isfinite(each.wide).reshape(-1, each.wide.shape[-1]).all(0)
            )
        if any(arg.args for arg in term.args) and term.op in ("add", "sub", "log"):
            own = own | (abs(result) < _CANCELLED * (1 if term.op == "log" else abs(operands[0].wide)))
        elif term.op in _MAY_UNDERFLOW:
            is_lost = (abs(result) < self._format.smallest_normal) & (operands[0].wide != 0)
            own = own | (is_lost & (operands[-1].wide != 0))
        troubles: Array = sum((each.troubles for each in operands), own.reshape(-1, own.shape[-1]).any(0) + self._none)
        return troubles
