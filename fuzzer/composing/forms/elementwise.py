"""Steps that work element by element. The library functions take their meaning from the catalogue."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer.composing.forms.record import Form, Law
from fuzzer.ops.catalogue import find_op
from fuzzer.oracle.arithmetic import Float64
from strategies.formats import Array

_MONOTONIC = (
    *(f"jnp.{name}" for name in ("exp", "expm1", "exp2", "log", "log1p", "log2", "sqrt", "cbrt", "reciprocal")),
    *(f"jnp.{name}" for name in ("tanh", "sinh", "cosh", "arctan", "arcsinh", "arctanh", "arcsin")),
    *(f"jax.nn.{name}" for name in ("sigmoid", "softplus", "log_sigmoid", "elu", "soft_sign")),
    "lax.rsqrt",
    "jax.scipy.special.erf",
)
# None of these has a slope over 1.13.
_WAVY = ("jnp.sin", "jnp.cos", "jax.nn.gelu", "jax.nn.silu")
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def defined_as(name: str) -> Callable[..., Any]:
    return lambda *arrays, **settings: find_op(name).definition(Float64(), *arrays, **settings)


def _library(name: str, operands: str = "{0}", **fields: Any) -> Form:
    text = f"{name}({operands})"
    return Form(name.rpartition(".")[2], defined_as(name), text, Law.APPROXIMATES, kinds="f", op=name, **fields)


def _numpy(name: str, law: Law, text: str = "", kinds: str = "fi", **fields: Any) -> Form:
    function = getattr(np, name)
    text = text or f"jnp.{name}({{data}})"

    def apply(*arrays: Array) -> Any:
        # A further array would be taken for NumPy's `out`.
        if len(arrays) != function.nin:
            raise ValueError(f"{name} takes {function.nin} operands")
        return function(*arrays)

    return Form(name, apply, text, law, kinds=kinds, op=f"jnp.{name}", **fields)


def _on_integers(name: str, function: Callable[[Array, Array], Array], text: str, kinds: str = "i") -> Form:
    return Form(name, lambda x, y: function(x.astype(np.int64), y.astype(np.int64)), text, Law.DECIDES, kinds=kinds)


def _division(name: str, function: Callable[[Array, Array], Array], text: str) -> Form:
    """Integer division by zero gives what the implementation likes."""

    def apply(x: Array, y: Array) -> Array:
        if text.startswith("lax.") and x.ndim and y.ndim and x.ndim != y.ndim:
            raise ValueError("jax.lax does not add axes to broadcast")
        return np.where(y == 0, np.nan, function(x, y))

    return Form(name, apply, text, Law.DECIDES, kinds="i", typed_literals=True)


def _shifted(x: Array, places: Array, sign: int) -> Array:
    """No integer dtype here has fewer than 8 bits."""
    return np.where((places >= 0) & (places < 8), np.floor(x * 2.0 ** (sign * places)), np.nan)


def _unchanged(x: Array, **_: Any) -> Array:
    return x


FORMS = [
    _numpy("add", Law.ADDS, "{0} + {1}", terms=lambda *_: 2),
    _numpy("subtract", Law.ADDS, "{0} - {1}", terms=lambda *_: 2, absolute=np.add),
    _numpy("multiply", Law.MULTIPLIES, "{0} * {1}"),
    _numpy("divide", Law.APPROXIMATES, "{0} / {1}", "f"),
    _numpy("negative", Law.MOVES, "-{0}", absolute=_unchanged),
    _numpy("abs", Law.MOVES, absolute=_unchanged),
    *(_numpy(name, Law.ORDERS) for name in ("maximum", "minimum", "sign")),
    *(_numpy(name, Law.ORDERS, kinds="f") for name in ("floor", "ceil", "rint")),
    Form("clip", lambda x, low, high: np.minimum(np.maximum(x, low), high), "jnp.clip({data})", Law.ORDERS, kinds="fi"),
    Form("where", lambda x, y, p: np.where(p, x, y), "jnp.where({2}, {0}, {1})", Law.MOVES, data=2, selectors="b"),
    *(_numpy(name, Law.COMPARES, f"{{0}} {sign} {{1}}", "fib", result="bool") for name, sign in _COMPARISONS.items()),
    Form("astype", lambda x, *, dtype: x, "{0}.astype({dtype})", Law.CONVERTS, op="jnp.astype"),
    Form("not", lambda x: 1 - x, "~{0}", Law.DECIDES, kinds="b"),
    _on_integers("and", np.bitwise_and, "{0} & {1}", "ib"),
    _on_integers("or", np.bitwise_or, "{0} | {1}", "ib"),
    _on_integers("xor", np.bitwise_xor, "{0} ^ {1}", "ib"),
    _on_integers("shift_left", lambda x, places: _shifted(x, places, 1), "{0} << {1}"),
    _on_integers("shift_right", lambda x, places: _shifted(x, places, -1), "{0} >> {1}"),
    _division("floor_divide", np.floor_divide, "{0} // {1}"),
    _division("mod", np.mod, "{0} % {1}"),
    _division("div", lambda x, y: np.trunc(x / y), "lax.div({data})"),
    _division("rem", np.fmod, "lax.rem({data})"),
    *map(_library, _MONOTONIC),
    *(_library(name, slope=1.2) for name in _WAVY),
    *(_library(f"jnp.{name}", "{0}, {1}") for name in ("power", "hypot", "logaddexp")),
    _library("lax.integer_pow", "{0}, {y}"),
]
