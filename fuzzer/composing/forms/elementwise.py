"""Steps that work element by element. Most take their meaning from the catalogue."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer.composing.forms.record import Form, Law, defined_as, in_numpy
from strategies.formats import Array
from strategies.shapes import Shape

_FUNCTIONS = (
    *(f"jnp.{name}" for name in ("exp", "expm1", "exp2", "log", "log1p", "log2", "sqrt", "cbrt", "reciprocal")),
    *(f"jnp.{name}" for name in ("tanh", "sinh", "cosh", "arctan", "arcsinh", "arctanh", "arcsin")),
    *(f"jax.nn.{name}" for name in ("sigmoid", "softplus", "log_sigmoid", "elu", "soft_sign")),
    "lax.rsqrt",
    "jax.scipy.special.erf",
    *("jnp.sin", "jnp.cos", "jax.nn.silu"),
)
# These take complex data too. Each has one value everywhere, or else one branch cut.
_ENTIRE = ("exp", "expm1", "reciprocal", "integer_pow", "sin", "cos", "sinh", "cosh", "tanh")
_WITH_A_CUT = ("log", "sqrt", "rsqrt", "power")
COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def _library(name: str, operands: str = "{0}", **fields: Any) -> Form:
    short, text = name.rpartition(".")[2], f"{name}({operands})"
    fields |= {"kinds": "fc" if short in (*_ENTIRE, *_WITH_A_CUT) else "f", "has_cut": short in _WITH_A_CUT}
    return Form(short, defined_as(name), text, Law.APPROXIMATES, op=name, **fields)


def _numpy(name: str, law: Law, text: str = "", kinds: str = "fi", **fields: Any) -> Form:
    op = f"jnp.{name}"
    return Form(name, defined_as(op), text or f"{op}({{data}})", law, kinds=kinds, op=op, **fields)


def _on_integers(name: str, function: Callable[[Array, Array], Array], text: str, kinds: str = "i") -> Form:
    definition = in_numpy(lambda x, y: function(x.astype(np.int64), y.astype(np.int64)))
    return Form(name, definition, text, Law.DECIDES, kinds=kinds)


def _division(name: str, function: Callable[[Array, Array], Array], text: str) -> Form:
    """Integer division by zero gives what the implementation likes."""

    def check(x: Shape, y: Shape) -> None:
        if text.startswith("lax.") and x and y and len(x) != len(y):
            raise ValueError("jax.lax does not add axes to broadcast")

    definition = in_numpy(lambda x, y: np.where(y == 0, np.nan, function(x, y)))
    return Form(name, definition, text, Law.DECIDES, kinds="i", check=check, typed_literals=True)


def _check_clamp(x: Shape, low: Shape, high: Shape) -> None:
    if not {low, high} <= {x, ()}:
        raise ValueError("a limit is a scalar, or has the operand's shape")


def _shifted(x: Array, places: Array, sign: int) -> Array:
    """No integer dtype here has fewer than 8 bits."""
    return np.where((places >= 0) & (places < 8), np.floor(x * 2.0 ** (sign * places)), np.nan)


FORMS = [
    _numpy("add", Law.ADDS, "{0} + {1}", "fci"),
    _numpy("subtract", Law.ADDS, "{0} - {1}", "fci"),
    _numpy("multiply", Law.MULTIPLIES, "{0} * {1}", "fci"),
    _numpy("divide", Law.APPROXIMATES, "{0} / {1}", "fc"),
    _numpy("negative", Law.MOVES, "-{0}", "fci"),
    _numpy("conj", Law.MOVES, kinds="c"),
    *(_numpy(name, Law.MOVES, kinds="c", gives_reals=True) for name in ("real", "imag")),
    Form("modulus", defined_as("jnp.abs"), "jnp.abs({0})", Law.APPROXIMATES, kinds="c", op="jnp.abs", gives_reals=True),
    _numpy("abs", Law.MOVES),
    *(_numpy(name, Law.ORDERS) for name in ("maximum", "minimum", "sign")),
    *(_numpy(name, Law.ORDERS, kinds="f") for name in ("floor", "ceil", "rint")),
    Form(
        "clip", lambda m, x, low, high: m.minimum(m.maximum(x, low), high), "jnp.clip({data})", Law.ORDERS, kinds="fi"
    ),
    Form(
        "clamp",
        # Its documentation gives two answers where the limits cross.
        lambda m, x, low, high: np.where(low > high, m.numbers(np.nan), m.minimum(m.maximum(x, low), high)),
        "lax.clamp({1}, {0}, {2})",
        Law.ORDERS,
        kinds="fi",
        check=_check_clamp,
        typed_literals=True,
    ),
    Form("where", lambda _, x, y, p: np.where(p, x, y), "jnp.where({2}, {0}, {1})", Law.MOVES, data=2, selectors="b"),
    *(_numpy(name, Law.DECIDES, f"{{0}} {sign} {{1}}", "fib", result="bool") for name, sign in COMPARISONS.items()),
    Form("astype", lambda _, x, *, dtype: x, "{0}.astype({dtype})", Law.CONVERTS, kinds="fib", op="jnp.astype"),
    Form("not", lambda _, x: 1 - x, "~{0}", Law.DECIDES, kinds="b"),
    _on_integers("and", np.bitwise_and, "{0} & {1}", "ib"),
    _on_integers("or", np.bitwise_or, "{0} | {1}", "ib"),
    _on_integers("xor", np.bitwise_xor, "{0} ^ {1}", "ib"),
    _on_integers("shift_left", lambda x, places: _shifted(x, places, 1), "{0} << {1}"),
    _on_integers("shift_right", lambda x, places: _shifted(x, places, -1), "{0} >> {1}"),
    _division("floor_divide", np.floor_divide, "{0} // {1}"),
    _division("mod", np.mod, "{0} % {1}"),
    _division("div", lambda x, y: np.trunc(x / y), "lax.div({data})"),
    _division("rem", np.fmod, "lax.rem({data})"),
    *map(_library, _FUNCTIONS),
    # x (1 + tanh(...)) / 2, in which the tanh nears -1.
    _library("jax.nn.gelu", hidden_terms=abs),
    *(_library(f"jnp.{name}", "{0}, {1}") for name in ("power", "hypot", "logaddexp")),
    _library("lax.integer_pow", "{0}, {y}"),
]
