"""Steps whose results each draw on many elements: reductions, orderings, windows and contractions."""

import math
from typing import Any

import numpy as np

from fuzzer.composing.dtypes import afford
from fuzzer.composing.forms.record import Form, Law, defined_as, in_numpy
from fuzzer.ops.families.windows import dilated
from fuzzer.oracle.arithmetic import Arithmetic
from strategies.formats import Array
from strategies.shapes import Shape

Pairs = tuple[tuple[int, int], ...]


def _reduced(x: Array, *, axis: int | Shape, **_: Any) -> int:
    return math.prod(np.take(x.shape, axis).reshape(-1).tolist())


def _reduction(name: str, law: Law, kinds: str, extra: str = "") -> Form:
    op = f"jnp.{name}"
    return Form(
        name, defined_as(op), f"{op}({{0}}, {{axis}}, {extra}{{rest}})", law, "reduce", kinds, terms=_reduced, op=op
    )


def _cumulative(name: str, law: Law) -> Form:
    op, kinds = f"lax.{name}", "fci" if law is Law.ADDS else "fi"
    return Form(
        name, defined_as(op), f"{op}({{0}}, {{axis}}, {{rest}})", law, "cumulative", kinds, terms=_reduced, op=op
    )


def _top_k(x: Array, *, k: int) -> Array:
    if not 0 < k <= x.shape[-1]:
        raise ValueError("top_k takes no more elements than there are")
    return np.sort(x, -1)[..., ::-1][..., :k]


def _places_of_top_k(x: Array, *, k: int) -> Array:
    """Of equal elements the first comes first, as lax.top_k documents."""
    return np.argsort(-x, -1, kind="stable")[..., : _top_k(x, k=k).shape[-1]]


def _argsort(x: Array, *, axis: int, descending: bool = False) -> Array:
    return np.argsort(-x if descending else x, axis, kind="stable")


def _extreme_place(name: str) -> Form:
    text = f"lax.{name}({{0}}, {{axis}}, 'int32')"
    return Form(
        name, lambda _, x, *, axis: getattr(np, name)(x, axis), text, Law.DECIDES, "argmax", "fi", result="int32"
    )


def _afford_windows(shape: Shape, sides: Shape, strides: Shape, padding: Pairs, *dilations: Shape | None) -> None:
    """`shape` may have further axes in front."""
    base, spread = (each or (1,) * len(sides) for each in dilations)
    size = math.prod(shape)
    for length, side, stride, (low, high), gap, step in zip(
        shape[len(shape) - len(sides) :], sides, strides, padding, base, spread, strict=True
    ):
        if min(side, stride, gap, step) < 1:
            raise ValueError("windows, strides and dilations are positive")
        count = (low + dilated(length, gap) + high - dilated(side, step)) // stride + 1
        if count < 1:
            raise ValueError("no window fits")
        afford(size := size // length * count * side)


def _check_pool(
    shape: Shape,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Pairs,
    base_dilation: Shape | None = None,
    window_dilation: Shape | None = None,
) -> None:
    if len(window_dimensions) != len(shape):
        raise ValueError("a window has a side for each axis")
    _afford_windows(shape, window_dimensions, window_strides, padding, base_dilation, window_dilation)


def _pool(name: str, identity: float, start: str, law: Law) -> Form:
    keywords = {"init_value": identity, "computation": name}
    return Form(
        f"window_{name}",
        defined_as("lax.reduce_window", **keywords),
        f"lax.reduce_window({{0}}, {{{start}}}, lax.{name}, {{window_dimensions}}, {{window_strides}}, {{padding}}, "
        "{rest})",
        law,
        "window",
        "fci" if law is Law.ADDS else "fi",
        terms=lambda _, window_dimensions, **__: math.prod(window_dimensions),
        op="lax.reduce_window",
        keywords=keywords,
        check=_check_pool,
    )


def _dot(m: Arithmetic, x: Array, y: Array, *, dimension_numbers: Any, preferred_element_type: Any = None) -> Any:
    return defined_as("lax.dot_general")(m, x, y, dimension_numbers=dimension_numbers)


def _check_dot(x: Shape, y: Shape, *, dimension_numbers: Any, **__: Any) -> None:
    (summed, _), (batch, _) = dimension_numbers
    inner, outer = (math.prod(x[axis] for axis in axes) for axes in (summed, batch))
    afford(math.prod(x) // inner, math.prod(y) // (inner * outer))


def _conv(m: Arithmetic, x: Array, kernel: Array, *, preferred_element_type: Any = None, **settings: Any) -> Any:
    return defined_as("lax.conv_general_dilated")(m, x, kernel, **settings)


def _check_conv(
    x: Shape,
    kernel: Shape,
    *,
    window_strides: Shape,
    padding: Pairs,
    dimension_numbers: tuple[str, str, str],
    lhs_dilation: Shape | None = None,
    rhs_dilation: Shape | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    preferred_element_type: str | None = None,
) -> None:
    image = dict(zip(dimension_numbers[0], x, strict=True))
    taps = dict(zip(dimension_numbers[1], kernel, strict=True))
    spatial = [letter for letter in taps if letter not in "OI"]
    if image["C"] != taps["I"] * feature_group_count or min(feature_group_count, batch_group_count) != 1:
        raise ValueError("the kernel's channels and the groups do not fit the image")
    shape = (image["N"], max(image["C"], taps["O"]), *(image[letter] for letter in spatial))
    sides = tuple(taps[letter] for letter in spatial)
    _afford_windows(shape, sides, window_strides, padding, lhs_dilation, rhs_dilation)


def _normalising(name: str) -> Form:
    op = f"jax.nn.{name}"
    # The logarithms are of a sum whose largest term is 1.
    hidden, text = float(name != "softmax"), f"{op}({{0}}, axis={{axis}})"
    return Form(name, defined_as(op), text, Law.APPROXIMATES, "softmax", "f", hidden_terms=lambda _: hidden, op=op)


FORMS = [
    _reduction("sum", Law.ADDS, "fci", "{own_dtype}"),
    _reduction("mean", Law.ADDS, "fc"),
    _reduction("max", Law.ORDERS, "fib"),
    _reduction("min", Law.ORDERS, "fib"),
    _cumulative("cumsum", Law.ADDS),
    _cumulative("cummax", Law.ORDERS),
    _cumulative("cummin", Law.ORDERS),
    Form(
        "sort", lambda _, x, *, axis: np.sort(x, axis), "jnp.sort({0}, {axis})", Law.ORDERS, "sort", "fi", op="jnp.sort"
    ),
    Form("top_k", in_numpy(_top_k), "lax.top_k({0}, {k})[0]", Law.ORDERS, "sort", "fi"),
    *(
        Form(name, in_numpy(places), text, Law.DECIDES, "sort", "fi", result="int32")
        for name, places, text in (
            ("arg_top_k", _places_of_top_k, "lax.top_k({0}, {k})[1]"),
            ("argsort", _argsort, "jnp.argsort({0}, {axis}, {rest}).astype('int32')"),
        )
    ),
    *map(_extreme_place, ("argmax", "argmin")),
    _pool("add", 0.0, "zero", Law.ADDS),
    _pool("max", -math.inf, "lowest", Law.ORDERS),
    _pool("min", math.inf, "highest", Law.ORDERS),
    Form(
        "dot",
        _dot,
        "lax.dot_general({0}, {1}, {dimension_numbers}, {rest})",
        Law.MULTIPLIES,
        "dot",
        "fci",
        terms=lambda x, _, dimension_numbers, **__: math.prod(x.shape[axis] for axis in dimension_numbers[0][0]),
        check=_check_dot,
        op="lax.dot_general",
    ),
    Form(
        "conv",
        _conv,
        "lax.conv_general_dilated({0}, {1}, {window_strides}, {padding}, {rest})",
        Law.MULTIPLIES,
        "conv",
        "fci",
        terms=lambda _, kernel, dimension_numbers, **__: kernel.size // kernel.shape[dimension_numbers[1].index("O")],
        check=_check_conv,
        op="lax.conv_general_dilated",
    ),
    *map(_normalising, ("softmax", "log_softmax", "logsumexp")),
]
