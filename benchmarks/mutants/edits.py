"""What each kind of mutant does to one equation. The source of this module is sent to the runner.

An edit takes an equation, the values of those operands that are constants (None for the others) and an amount. It
gives a function to compute in the equation's place, or None if the equation is no site for it. Whatever is linear in
an operand stays so, or a mutated derivative would not transpose.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir

Step = Callable[..., Any]

# These hand a constant on, so that its site is the equation that uses it.
PASSING = {"convert_element_type", "broadcast_in_dim", "copy", "stop_gradient", "pvary"}
CALLS = {"jit", "closed_call", "custom_jvp_call", "cond"}
_COMPARING = {"lt", "le", "gt", "ge", "max", "min", "clamp"}
_MOVING = {"reshape", "squeeze", "transpose", "slice", "rev", "concatenate", "pad", "split", "select_n", "device_put"}
_NO_ARITHMETIC = PASSING | CALLS | _MOVING | {"while", "scan", "neg", "real", "imag", "complex", "conj"}
# Exponent and mantissa bits, by the width that is narrowed. The amount chooses among them.
_NARROWER = {64: ((8, 23), (8, 23)), 32: ((8, 7), (5, 10))}
_NAIVE: dict[str, Step] = {
    "log1p": lambda x: lax.log(1 + x),
    "expm1": lambda x: lax.exp(x) - 1,
    "erfc": lambda x: 1 - lax.erf(x),
    "logistic": lambda x: lax.exp(x) / (1 + lax.exp(x)),
    "sinh": lambda x: (lax.exp(x) - lax.exp(-x)) / 2,
    "cosh": lambda x: (lax.exp(x) + lax.exp(-x)) / 2,
    "tanh": lambda x: lax.expm1(2 * x) / (lax.exp(2 * x) + 1),
    "asinh": lambda x: lax.log(x + lax.sqrt(x * x + 1)),
    "acosh": lambda x: lax.log(x + lax.sqrt(x * x - 1)),
    "atanh": lambda x: lax.log((1 + x) / (1 - x)) / 2,
    "acos": lambda x: np.pi / 2 - lax.asin(x),
    "cos": lambda x: lax.sin(x + np.pi / 2),
    "abs": lambda x: lax.sqrt(x.real * x.real + x.imag * x.imag),
    "atan2": lambda y, x: lax.atan(y / x),
    "pow": lambda x, y: lax.exp(y * lax.log(x)),
    "hypot": lambda x, y: jnp.sqrt(x * x + y * y),
    "logaddexp": lambda x, y: jnp.log(jnp.exp(x) + jnp.exp(y)),
}


def name_of(equation: JaxprEqn) -> str:
    """Its primitive's, except for two functions that play the part of primitives."""
    name = equation.params.get("name")
    return name if name in ("hypot", "logaddexp") else equation.primitive.name


def unchanged(equation: JaxprEqn) -> Step:
    return partial(equation.primitive.bind, **equation.params)


def _is_float(atom: Any) -> bool:
    return jnp.issubdtype(atom.aval.dtype, jnp.inexact)


def _computes(equation: JaxprEqn) -> bool:
    has_floats = all(any(map(_is_float, atoms)) for atoms in (equation.invars, equation.outvars))
    return has_floats and equation.primitive.name not in _NO_ARITHMETIC


def _with_operand(equation: JaxprEqn, places: Sequence[int], change: Step) -> Step | None:
    """Changes the first of these operands, if there is one."""
    if not places:
        return None
    return lambda *xs: unchanged(equation)(*(change(x) if at == places[0] else x for at, x in enumerate(xs)))


def _finite_floats(equation: JaxprEqn, constants: Sequence[Any]) -> list[int]:
    pairs = enumerate(zip(equation.invars, constants, strict=True))
    return [at for at, (atom, value) in pairs if value is not None and _is_float(atom) and np.isfinite(value).all()]


def constant(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """A constant is off by this fraction. A scan's may be a table of coefficients."""
    if equation.primitive.name in PASSING | CALLS | _COMPARING | {"eq", "ne", "while"}:
        return None
    places = [at for at in _finite_floats(equation, constants) if np.any(constants[at])]
    return _with_operand(equation, places, lambda x: x * (1 + amount))


def threshold(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """A number that is compared with is multiplied by 1 + amount. Zero becomes a hundredth of the amount."""
    places = [at for at in _finite_floats(equation, constants) if np.ndim(constants[at]) == 0]
    if equation.primitive.name not in _COMPARING or not places or np.iscomplexobj(constants[places[0]]):
        return None
    shifted = float(constants[places[0]]) * (1 + amount) or amount / 100
    return _with_operand(equation, places, lambda x: lax.full_like(x, shifted))


def guard(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """A selection or a clamp always gives its variable side. If a selection has two, the amount chooses."""
    name, (output, *_) = equation.primitive.name, equation.outvars
    sides = {"select_n": (1, 2), "max": (0, 1), "min": (0, 1), "clamp": (1,)}.get(name, ())
    variable = [at for at in sides if at < len(constants) and constants[at] is None]
    if not variable or not _is_float(output) or (name in ("max", "min") and len(variable) == 2):
        return None
    return lambda *xs: jnp.broadcast_to(xs[variable[int(amount) % len(variable)]], output.aval.shape)


def formula(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """A function gives way to a textbook formula for it."""
    naive = _NAIVE.get(name_of(equation))
    if naive is None or len(constants) != naive.__code__.co_argcount or not all(map(_is_float, equation.invars)):
        return None
    if name_of(equation) == "abs" and equation.invars[0].aval.dtype.kind != "c":
        return None
    return lambda *xs: naive(*xs).astype(equation.outvars[0].aval.dtype)


def narrowing(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """A step's operands and results are rounded to a narrower format. XLA would remove a pair of casts."""

    def formats(x: Any) -> Sequence[tuple[int, int]]:
        return _NARROWER.get(jnp.finfo(x.dtype).bits, ()) if jnp.issubdtype(x.dtype, jnp.inexact) else ()

    def rounded(x: Any) -> Any:
        if not formats(x):
            return x
        if jnp.iscomplexobj(x):
            return lax.complex(rounded(x.real), rounded(x.imag))
        return lax.reduce_precision(x, *formats(x)[int(amount)])

    def step(*xs: Any) -> Any:
        ys = unchanged(equation)(*map(rounded, xs))
        return list(map(rounded, ys)) if equation.primitive.multiple_results else rounded(ys)

    return step if _computes(equation) and any(formats(y.aval) for y in equation.outvars) else None


def _misbatched(operands: Sequence[Any], axes: Sequence[int], *, layout: int) -> tuple[Any, int]:
    """Takes the axis beside the batch for the batch, if the batch is at `layout`."""
    (x,), (at,) = operands, axes
    if at == layout and x.ndim > 1:
        x = jnp.swapaxes(x, at, at - 1 if at else 1).reshape(x.shape)
    return x, at


# The identity, but for its batching rule. `custom_vmap` hides where the batch is, and has no reverse mode.
_MISBATCH = Primitive("misbatch")
_MISBATCH.def_impl(lambda x, layout: x)
_MISBATCH.def_abstract_eval(lambda x, layout: x)
mlir.register_lowering(_MISBATCH, lambda _, x, layout: [x])
ad.deflinear2(_MISBATCH, lambda cotangent, _, layout: [_MISBATCH.bind(cotangent, layout=layout)])
batching.primitive_batchers[_MISBATCH] = _misbatched


def axis(equation: JaxprEqn, constants: Sequence[Any], amount: float) -> Step | None:
    """Under `vmap`, an operand whose batch is on the axis `amount` is read along a wrong one."""
    places = [at for at, x in enumerate(equation.invars) if constants[at] is None and _is_float(x) and x.aval.shape]
    return _with_operand(equation, places * _computes(equation), partial(_MISBATCH.bind, layout=int(amount)))


EDITS = {edit.__name__: edit for edit in (constant, threshold, guard, formula, narrowing, axis)}
