"""Steps whose results each draw on many elements: reductions, orderings, windows and contractions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer.composing.forms.elementwise import defined_as
from fuzzer.composing.forms.record import Form, Law
from fuzzer.composing.values import afford
from fuzzer.ops.families.windows import dilated, windows
from strategies.formats import Array
from strategies.shapes import Shape

Pairs = tuple[tuple[int, int], ...]


def _reduced(x: Array, *, axis: int | Shape, **_: Any) -> int:
    return math.prod(np.take(x.shape, axis).reshape(-1).tolist())


def _reduction(name: str, law: Law, kinds: str, extra: str = "") -> Form:
    def apply(x: Array, *, axis: Shape, keepdims: bool = False) -> Any:
        return getattr(np, name)(x, axis, keepdims=keepdims)

    text = f"jnp.{name}({{0}}, {{axis}}, {extra}{{rest}})"
    return Form(name, apply, text, law, "reduce", kinds, terms=_reduced, op=f"jnp.{name}")


def _cumulative(name: str, combine: np.ufunc, law: Law) -> Form:
    def apply(x: Array, *, axis: int, reverse: bool = False) -> Array:
        return np.flip(combine.accumulate(np.flip(x, axis), axis), axis) if reverse else combine.accumulate(x, axis)

    text = f"lax.{name}({{0}}, {{axis}}, {{rest}})"
    return Form(name, apply, text, law, "cumulative", "fi", terms=_reduced, op=f"lax.{name}")


def _sort(x: Array, *, axis: int) -> Array:
    """One element that is not known leaves the place of every other open."""
    return np.where(np.isnan(x).any(axis, keepdims=True), np.nan, np.sort(x, axis))


def _top_k(x: Array, *, k: int) -> Array:
    if not 0 < k <= x.shape[-1]:
        raise ValueError("top_k takes no more elements than there are")
    return _sort(x, axis=-1)[..., ::-1][..., :k]


def _extreme_place(name: str) -> Form:
    text = f"lax.{name}({{0}}, {{axis}}, 'int32')"
    return Form(name, lambda x, *, axis: getattr(np, name)(x, axis), text, Law.DECIDES, "argmax", "fi", result="int32")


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


def _pool(name: str, reduce: Callable[..., Any], identity: float, start: str, law: Law) -> Form:
    def apply(
        x: Array,
        *,
        window_dimensions: Shape,
        window_strides: Shape,
        padding: Pairs,
        base_dilation: Shape | None = None,
        window_dilation: Shape | None = None,
    ) -> Any:
        if len(window_dimensions) != x.ndim:
            raise ValueError("a window has a side for each axis")
        settings = (window_dimensions, window_strides, padding, base_dilation, window_dilation)
        _afford_windows(x.shape, *settings)
        return reduce(windows(x, identity, *settings), tuple(range(x.ndim, 2 * x.ndim)))

    return Form(
        f"window_{name}",
        apply,
        f"lax.reduce_window({{0}}, {{{start}}}, lax.{name}, {{window_dimensions}}, {{window_strides}}, {{padding}}, "
        "{rest})",
        law,
        "window",
        "fi",
        terms=lambda _, window_dimensions, **__: math.prod(window_dimensions),
        op="lax.reduce_window",
        keywords={"init_value": identity, "computation": name},
    )


def _dot(x: Array, y: Array, *, dimension_numbers: Any, preferred_element_type: str | None = None) -> Any:
    (summed, _), (batch, _) = dimension_numbers
    inner, outer = (math.prod(x.shape[axis] for axis in axes) for axes in (summed, batch))
    afford(x.size // inner, y.size // (inner * outer))
    return defined_as("lax.dot_general")(x, y, dimension_numbers=dimension_numbers)


def _conv(
    x: Array,
    kernel: Array,
    *,
    window_strides: Shape,
    padding: Pairs,
    dimension_numbers: tuple[str, str, str],
    lhs_dilation: Shape | None = None,
    rhs_dilation: Shape | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Any:
    image, taps = (
        dict(zip(*pair, strict=True)) for pair in zip(dimension_numbers, (x.shape, kernel.shape), strict=False)
    )
    spatial = [letter for letter in taps if letter not in "OI"]
    if image["C"] != taps["I"] * feature_group_count or min(feature_group_count, batch_group_count) != 1:
        raise ValueError("the kernel's channels and the groups do not fit the image")
    shape = (image["N"], max(image["C"], taps["O"]), *(image[letter] for letter in spatial))
    sides = tuple(taps[letter] for letter in spatial)
    _afford_windows(shape, sides, window_strides, padding, lhs_dilation, rhs_dilation)
    return defined_as("lax.conv_general_dilated")(
        x,
        kernel,
        window_strides=window_strides,
        padding=padding,
        dimension_numbers=dimension_numbers,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
    )


def _normalising(name: str) -> Form:
    def apply(x: Array, *, axis: int) -> Any:
        return defined_as(f"jax.nn.{name}")(x, axis=axis)

    text = f"jax.nn.{name}({{0}}, axis={{axis}})"
    return Form(name, apply, text, Law.NORMALISES, "softmax", "f", terms=_reduced, op=f"jax.nn.{name}")


FORMS = [
    _reduction("sum", Law.ADDS, "fi", "{own_dtype}"),
    _reduction("mean", Law.ADDS, "f"),
    _reduction("max", Law.ORDERS, "fib"),
    _reduction("min", Law.ORDERS, "fib"),
    _cumulative("cumsum", np.add, Law.ADDS),
    _cumulative("cummax", np.maximum, Law.ORDERS),
    _cumulative("cummin", np.minimum, Law.ORDERS),
    Form("sort", _sort, "jnp.sort({0}, {axis})", Law.ORDERS, "sort", "fi", op="jnp.sort"),
    Form("top_k", _top_k, "lax.top_k({0}, {k})[0]", Law.ORDERS, "sort", "fi"),
    Form(
        "argsort",
        lambda x, *, axis: np.argsort(x, axis, kind="stable"),
        "jnp.argsort({0}, {axis}).astype('int32')",
        Law.DECIDES,
        "sort",
        "fi",
        result="int32",
    ),
    *map(_extreme_place, ("argmax", "argmin")),
    _pool("add", np.sum, 0.0, "zero", Law.ADDS),
    _pool("max", np.max, -math.inf, "lowest", Law.ORDERS),
    _pool("min", np.min, math.inf, "highest", Law.ORDERS),
    Form(
        "dot",
        _dot,
        "lax.dot_general({0}, {1}, {dimension_numbers}, {rest})",
        Law.MULTIPLIES,
        "dot",
        "fi",
        terms=lambda x, _, dimension_numbers, **__: math.prod(x.shape[axis] for axis in dimension_numbers[0][0]),
        op="lax.dot_general",
    ),
    Form(
        "conv",
        _conv,
        "lax.conv_general_dilated({0}, {1}, {window_strides}, {padding}, {rest})",
        Law.MULTIPLIES,
        "conv",
        "fi",
        terms=lambda _, kernel, dimension_numbers, **__: kernel.size // kernel.shape[dimension_numbers[1].index("O")],
        op="lax.conv_general_dilated",
    ),
    *map(_normalising, ("softmax", "log_softmax", "logsumexp")),
]
