"""From a jaxpr to a term."""

import linecache
import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.graph.origins import Origin
from fuzzer.jax_internals import CALLS, callee_in, name_in_jax, opened, traceback_of
from fuzzer.repairing.calculus import exp, sqrt, where
from fuzzer.repairing.operations import OPERATIONS
from fuzzer.repairing.terms import ArrayStep, Term, apply, is_number, number, reduction, reduction_in
from strategies.formats import is_float
from strategies.shapes import Shape

_MOST_STEPS, _LARGEST_CONSTANT = 400, 64
_ASSIGNMENT = re.compile(r"\s*([A-Za-z]\w*)\s*(?::[^=]+)?=(?!=)")
# Functions of JAX that are kept whole, by the names of their jitted parts.
_WHOLE = ("softplus", "log_sigmoid", "logaddexp", "hypot")
_RENAMED = {"logistic": "sigmoid", "stop_gradient": "stop", "is_finite": "isfinite", "add_any": "add"}
_COMPOSED: dict[str, Callable[..., Term]] = {
    "square": lambda a: a**2,
    "rsqrt": lambda a: 1 / sqrt(a),
    "exp2": lambda a: exp(apply("log", 2) * a),
    "gt": lambda a, b: apply("lt", b, a),
    "ge": lambda a, b: apply("le", b, a),
    "ne": lambda a, b: apply("not", apply("eq", a, b)),
    "clamp": lambda low, a, high: apply("min", apply("max", a, low), high),
    "copy": lambda a: a,
    "copy_p": lambda a: a,
    "optimization_barrier": lambda a: a,
}


class Unreadable(Exception):
    """The function has a step that no term can hold. The message says which."""


def _without_rule(name: str) -> Unreadable:
    return Unreadable(f"it has `{name}`, which cannot be rewritten; repair a part of it that has none")


@dataclass(frozen=True)
class _Value:
    """`shape` is the term's own, which leaves out the broadcasting that JAX will do by itself."""

    term: Term
    shape: Shape
    dtype: str


def _step(source: str, *operands: Term) -> Term:
    return apply("array", *operands, parameter=ArrayStep(source))


def _from_the_end(axes: Sequence[int], rank: int) -> int | tuple[int, ...]:
    return axes[0] - rank if len(axes) == 1 else tuple(axis - rank for axis in axes)


class Reader:
    """`names` collects those that the user's source gives to subterms.

    `sizes` are terms for numbers that stand for the length of an axis, where that is not fixed.
    """

    def __init__(self, sizes: Mapping[int, Term]) -> None:
        self.names: dict[Term, str] = {}
        self._sizes, self._steps = sizes, 0
        # For a sum, how many terms it adds; and for a cast, the dtype that it came from.
        self._counts: dict[Term, int] = {}
        self._cast_from: dict[Term, str] = {}

    def read(self, closed: Any, variables: Sequence[Term]) -> Term:
        jaxpr, _ = opened(closed)
        if len(jaxpr.outvars) != 1:
            raise Unreadable("it has several outputs; repair a function of one of them at a time")
        given = [_Value(x, var.aval.shape, var.aval.dtype.name) for x, var in zip(variables, jaxpr.invars, strict=True)]
        (result,) = self._block(closed, given, None)
        return self._full(result, jaxpr.outvars[0].aval.shape)

    def _constant(self, value: Any, dtype: Any) -> _Value:
        array = np.asarray(value).astype(dtype)
        if array.dtype.kind == "c" or array.size > _LARGEST_CONSTANT:
            what = "complex numbers" if array.dtype.kind == "c" else "a large constant; pass that as an argument"
            raise Unreadable(f"it has {what}")
        if array.ndim and len(np.unique(array)) > 1:
            listed = (array.astype(float) if is_float(array.dtype) else array).tolist()
            text = re.sub(r"\b(inf|nan)\b", r"jnp.\1", str(listed))
            return _Value(_step(f"jnp.array({text}, {array.dtype.name!r})"), array.shape, array.dtype.name)
        first = float(array.flat[0]) if array.size else 0.0
        return _Value(self._sizes.get(first, number(first)), (), array.dtype.name)  # type: ignore[call-overload]

    def _block(self, closed: Any, operands: Sequence[_Value], caller: Origin | None) -> list[_Value]:
        jaxpr, constants = opened(closed)
        known = dict(zip(jaxpr.invars, operands, strict=True))
        known |= {var: self._constant(x, var.aval.dtype) for var, x in zip(jaxpr.constvars, constants, strict=True)}

        def value(var: Any) -> _Value:
            return self._constant(var.val, var.aval.dtype) if hasattr(var, "val") else known[var]

        by_line = {}
        for eqn in jaxpr.eqns:
            origin = Origin(traceback_of(eqn), caller)
            results = self._equation(eqn, [value(var) for var in eqn.invars], origin)
            known |= dict(zip(eqn.outvars, results, strict=True))
            if results and origin.source and (caller is None or origin.source != caller.source):
                by_line[origin.source] = results[0].term
        for source, term in by_line.items():
            if match := _ASSIGNMENT.match(linecache.getline(source.file, source.line)):
                self.names |= {term: match[1]} if "lambda" not in source.function else {}
        return [value(var) for var in jaxpr.outvars]

    def _full(self, value: _Value, shape: Shape) -> Term:
        if value.shape == shape:
            return value.term
        if any(side in self._sizes for side in shape):
            raise Unreadable("it broadcasts to a length that is not fixed; give its operands fixed sizes")
        return _step(f"jnp.broadcast_to({{0}}, {shape})", value.term)

    def _equation(self, eqn: Any, operands: list[_Value], origin: Origin) -> list[_Value]:
        name, self._steps = eqn.primitive.name, self._steps + 1
        if self._steps > _MOST_STEPS:
            raise Unreadable(f"it has over {_MOST_STEPS} steps; `profile` finds the guilty part, to repair that alone")
        if name in CALLS:
            name = name_in_jax(callee := callee_in(eqn.params)) or ""
            if name not in (*_WHOLE, "take_along_axis"):
                return self._block(callee, operands, origin)
        aval = eqn.outvars[0].aval if eqn.outvars else None
        if aval is None or len(eqn.outvars) > 1 or not isinstance(aval.dtype, np.dtype):
            raise _without_rule(name)
        if aval.dtype.kind == "c":
            raise Unreadable("it has complex numbers")
        if term := self._elementwise(name, eqn, operands):
            shape = np.broadcast_shapes(*(each.shape for each in operands))
            return [_Value(term, () if is_number(term) else shape, aval.dtype.name)]
        if name == "broadcast_in_dim":
            return [self._broadcast(operands[0], eqn)]
        full = [self._full(each, var.aval.shape) for each, var in zip(operands, eqn.invars, strict=True)]
        return [_Value(self._on_arrays(name, eqn, full), aval.shape, aval.dtype.name)]

    def _elementwise(self, name: str, eqn: Any, operands: list[_Value]) -> Term | None:
        terms, dtype = [each.term for each in operands], eqn.outvars[0].aval.dtype
        if name == "convert_element_type":
            return self._cast(operands[0], dtype)
        if name == "integer_pow":
            return terms[0] ** int(eqn.params["y"])
        if name == "select_n" and operands[0].dtype == "bool":
            is_negated = terms[0].op == "not"
            return where(terms[0].args[0], *terms[1:]) if is_negated else where(terms[0], terms[2], terms[1])
        if name == "div" and self._is_count(*terms):
            return reduction("mean", terms[0].args[0], terms[0].parameter.axis, terms[0].parameter.keepdims)
        if name in _COMPOSED:
            return _COMPOSED[name](*terms)
        name = _RENAMED.get(name, name)
        is_meant = is_float(dtype) or (dtype.kind == "b" or name in ("add", "sub", "mul", "neg", "max", "min"))
        return apply(name, *terms) if name in OPERATIONS and is_meant else None

    def _is_count(self, summed: Term, divisor: Term) -> bool:
        count = self._counts.get(summed)
        return count is not None and (divisor.equals(count) or divisor is self._sizes.get(count))

    def _cast(self, value: _Value, dtype: Any) -> Term | None:
        term = value.term
        if value.dtype == dtype.name or term in self._sizes.values():
            return term
        if is_number(term):
            return self._constant(float(term.parameter), dtype).term
        if not is_float(dtype):
            has_booleans = "bool" in (value.dtype, dtype.name)
            # A computed number is a ball, which no integer holds.
            if is_float(value.dtype) or (has_booleans and term.args):
                return None
            return _step(f"jnp.astype({{0}}, {dtype.name!r})", term) if has_booleans else term
        # jnp.sum and jnp.mean add narrow floats in float32 by themselves.
        if reduction_in(term) in ("sum", "mean", "prod") and self._cast_from.get(term.args[0]) == dtype.name:
            return term.with_args(term.args[0].args)
        cast = apply("cast", term, parameter=dtype.name)
        self._cast_from[cast] = value.dtype
        return cast

    def _broadcast(self, value: _Value, eqn: Any) -> _Value:
        rank, places = len(eqn.params["shape"]), list(eqn.params["broadcast_dimensions"])
        places = places[len(places) - len(value.shape) :]
        new = [axis for axis in range(places[0] if places else rank, rank) if axis not in places]
        shape = tuple(
            value.shape[places.index(k)] if k in places else 1 for k in range(rank - len(places) - len(new), rank)
        )
        axis, term = _from_the_end(new, rank), value.term
        if not new:
            return value
        if reduction_in(term) and term.parameter.axis == axis and not term.parameter.keepdims:
            kept = reduction(reduction_in(term), term.args[0], axis, True)
            self._counts |= {kept: self._counts[term]} if term in self._counts else {}
            return _Value(kept, shape, value.dtype)
        return _Value(_step(f"jnp.expand_dims({{0}}, {axis})", term), shape, value.dtype)

    def _on_arrays(self, name: str, eqn: Any, terms: list[Term]) -> Term:
        params, shapes = eqn.params, [var.aval.shape for var in eqn.invars]
        result, rank = eqn.outvars[0].aval.shape, len(shapes[0]) if shapes else 0
        if name in ("reduce_sum", "reduce_max", "reduce_min", "reduce_prod"):
            axis = None if len(params["axes"]) == rank else _from_the_end(params["axes"], rank)
            term = reduction(name.removeprefix("reduce_"), terms[0], axis, False) if params["axes"] else terms[0]
            if name == "reduce_sum" and params["axes"]:
                self._counts[term] = math.prod(shapes[0][k] for k in params["axes"])
            return term
        if name == "dot_general":
            return _contraction(terms, shapes, params["dimension_numbers"])
        if name == "squeeze":
            return _step(f"jnp.squeeze({{0}}, {_from_the_end(params['dimensions'], rank)})", *terms)
        if name == "transpose":
            return _step(f"jnp.transpose({{0}}, {tuple(params['permutation'])})", *terms)
        if name == "reshape" and params["dimensions"] is None:
            return _step(f"jnp.reshape({{0}}, {-1 if len(result) == 1 else result})", *terms)
        if name == "slice":
            parts = zip(
                params["start_indices"],
                params["limit_indices"],
                params["strides"] or [1] * rank,
                shapes[0],
                strict=True,
            )
            sliced = "({0})" if terms[0].args else "{0}"
            return _step(f"{sliced}[{', '.join(_slice_text(*part) for part in parts)}]", *terms)
        if name == "concatenate":
            listed = ", ".join(f"{{{k}}}" for k in range(len(terms)))
            return _step(f"jnp.concatenate([{listed}], {params['dimension']})", *terms)
        if name == "take_along_axis" and rank == len(shapes[1]):
            axis = next((k for k in range(rank) if shapes[0][k] != result[k]), None)
            if axis is not None:
                return _step(f"jnp.take_along_axis({{0}}, {{1}}, {axis - rank})", *terms)
        if name == "iota":
            length = result[params["dimension"]]
            line = f"jnp.arange({length}, dtype={params['dtype'].name!r})"
            if math.prod(result) == length and length not in self._sizes:
                return _step(f"jnp.reshape({line}, {result})" if len(result) > 1 else line)
        raise _without_rule(name)


def _slice_text(start: int, limit: int, stride: int, length: int) -> str:
    """Each end is counted from the nearer end of the axis, so that it holds for other lengths too."""
    first, last = (
        "" if at == edge else at - length if 2 * at > length + 1 else at for at, edge in ((start, 0), (limit, length))
    )
    return f"{first}:{last}" + f":{stride}" * (stride > 1)


def _contraction(terms: list[Term], shapes: list[Shape], dimensions: Any) -> Term:
    (summed_a, summed_b), (batch_a, batch_b) = dimensions
    if len(shapes[0]) == len(shapes[1]) == len(summed_a) == 1:
        return reduction("sum", terms[0] * terms[1], None, False)
    if not batch_a and len(shapes[1]) <= 2 and (tuple(summed_a), tuple(summed_b)) == ((len(shapes[0]) - 1,), (0,)):
        return _step("jnp.matmul({0}, {1})", *terms)
    a = string.ascii_lowercase[: len(shapes[0])]
    shared = {k: a[j] for j, k in zip((*summed_a, *batch_a), (*summed_b, *batch_b), strict=True)}
    b = "".join(shared.get(k, string.ascii_lowercase[len(a) + k]) for k in range(len(shapes[1])))
    result = "".join([*(a[k] for k in batch_a), *(x for x in a + b if x not in shared.values())])
    return _step(f'jnp.einsum("{a},{b}->{result}", {{0}}, {{1}})', *terms)


def length_of(variable: Term, axis: int, less: int = 0) -> Term:
    return _step(f"({{0}}.shape[{axis}] - {less})" if less else f"{{0}}.shape[{axis}]", variable)
