"""How each primitive rounds. One that is not listed here, and is not exact, counts as a special function."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes

from fuzzer.oracle.operations import Operation, Rounding
from strategies.formats import FORMATS, FloatFormat
from strategies.shapes import Shape

_PRIMITIVES = {
    Rounding.NONE: "iota nextafter",
    Rounding.ONCE: "add add_any sub mul div square sqrt fma fmuladd one_minus_square sign abs ldexp",
    Rounding.ELEMENTARY: "exp log log1p logistic rsqrt sin cos",
    Rounding.COMPOUND: """
        exp2 expm1 exp2m1 log2 log2p1 pow cbrt erf polynomial tan sinpi cospi tanpi
        asin acos atan atan2 asinpi acospi atanpi atan2pi sinh cosh tanh asinh acosh atanh
    """,
    Rounding.CONTRACTION: "dot_general conv_general_dilated",
    Rounding.SUM: """
        reduce_sum cumsum reduce_window_sum select_and_scatter_add scatter-add scatter-sub
    """,
    Rounding.PRODUCT: "reduce_prod cumprod integer_pow scatter-mul",
    Rounding.SUBSTITUTION: "triangular_solve",
    Rounding.CHOLESKY: "cholesky",
    Rounding.ELIMINATION: "lu",
    Rounding.FACTORISATION: "qr geqrf householder_product ormqr eigh eig schur svd tridiagonal_solve",
    Rounding.FOURIER: "fft",
}
_ROUNDINGS = {name: rounding for rounding, names in _PRIMITIVES.items() for name in names.split()}
_KEEP_NONZERO = ("mul", "div", "square", "integer_pow", "pow", "exp", "exp2", "cosh", "sinh", "erfc", "logistic")


def emulated_format(primitive: str, params: Mapping[str, Any]) -> FloatFormat | None:
    """The format that a reduce_precision rounds to, if it is one of ours. It is then a conversion there and back."""
    if primitive != "reduce_precision":
        return None
    bits = (params["exponent_bits"], params["mantissa_bits"])
    described = ((fmt, ml_dtypes.finfo(fmt.dtype)) for fmt in FORMATS.values() if not fmt.is_complex)
    return next((fmt for fmt, info in described if (info.nexp, info.nmant) == bits), None)


def conversion(old: FloatFormat | None, new: FloatFormat) -> Operation:
    """`old` is None for an integer, which is a count: rounding it is an error, and no choice of precision."""
    if old is None:
        return Operation(Rounding.ONCE, new)
    if new.unit_roundoff > old.unit_roundoff or new.max < old.max:
        return Operation(Rounding.NARROWING, new)
    return Operation(Rounding.WIDENING, old) if new.unit_roundoff < old.unit_roundoff else Operation(Rounding.NONE)


def computation(
    primitive: str, params: Mapping[str, Any], fmt: FloatFormat, operands: Sequence[Shape], result: Shape
) -> Operation:
    """The operation of a primitive that rounds its results to `fmt`."""
    rounding, terms = _ROUNDINGS.get(primitive, Rounding.SPECIAL), 1
    if primitive == "integer_pow":
        terms = abs(params["y"])
    elif primitive == "cumprod":
        terms = result[params["axis"]]
    elif primitive == "fft":
        terms = len(params["fft_lengths"])
    elif rounding is Rounding.PRODUCT:
        terms = max(map(math.prod, operands)) // max(math.prod(result), 1)
    return Operation(rounding, fmt, terms, primitive in _KEEP_NONZERO, adds=primitive in ("add", "add_any", "sub"))
