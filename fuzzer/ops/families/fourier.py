"""Discrete Fourier and cosine transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import flint
import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, Calls, one_axis
from fuzzer.ops.families.reductions import quotient_or_nan
from fuzzer.ops.record import REAL, REAL_AND_COMPLEX, WIDE, WIDE_REAL, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.functions import from_ball
from fuzzer.oracle.numbers import Num, mp
from fuzzer.oracle.summations import RangeWatch
from strategies.formats import Array
from strategies.shapes import shapes, sides

# A transform of the last axis, as `transform(m, x, length or None, norm)`.
Transform = Callable[[Arithmetic, Array, int | None, str | None], Array]


def _watch_sums(m: Arithmetic, terms: Array) -> None:
    """A transform is a sum of rotated terms, scaled afterwards, so a partial sum may reach that of their moduli."""
    if isinstance(m.summation, RangeWatch):
        m.sum(abs(terms), -1)


def dft(m: Arithmetic, x: Array) -> Array:
    """sum_j x_j exp(-2 pi i j k / n) along the last axis. NaN for a row that is not finite."""
    _watch_sums(m, x)
    finite = m.isfinite(x).all(-1)
    if not isinstance(m, Precise):
        return np.where(finite[..., None], np.fft.fft(x), np.nan)
    spectrum = np.full(x.shape, mp.mpc(mp.nan, mp.nan), object)
    with flint.ctx.workprec(mp.prec + 32):
        for row in filter(finite.__getitem__, np.ndindex(x.shape[:-1])):
            spectrum[row] = [from_ball(ball) for ball in flint.acb.dft([flint.acb(z) for z in x[row]])]
    return spectrum


def _resized(m: Arithmetic, x: Array, length: int | None) -> Array:
    length = x.shape[-1] if length is None else length
    if length < 1:
        raise ValueError("a transform needs at least one point")
    return np.concatenate([x[..., :length], m.zeros((*x.shape[:-1], max(0, length - x.shape[-1])))], -1)


def _divisor(m: Arithmetic, length: int, norm: str | None, divided_if: str) -> Num:
    return m.sqrt(length) if norm == "ortho" else m.number(length if (norm or "backward") == divided_if else 1)


def _fft(m: Arithmetic, x: Array, n: int | None, norm: str | None) -> Num:
    x = _resized(m, x, n)
    return dft(m, x) / _divisor(m, x.shape[-1], norm, "forward")


def _ifft(m: Arithmetic, x: Array, n: int | None, norm: str | None) -> Num:
    x = _resized(m, x, n)
    return m.conj(dft(m, m.conj(x))) / _divisor(m, x.shape[-1], norm, "backward")


def _half(transform: Transform) -> Transform:
    """The frequencies from 0 to n / 2, which decide the rest for a real signal."""
    return lambda m, x, n, norm: transform(m, x, n, norm)[..., : (n or x.shape[-1]) // 2 + 1]


def _from_half(transform: Transform) -> Transform:
    """Mirrors the input. As in NumPy, the imaginary parts at the frequencies 0 and n / 2 drop out."""

    def mirrored(m: Arithmetic, x: Array, n: int | None, norm: str | None) -> Num:
        n = 2 * (x.shape[-1] - 1) if n is None else n
        x = _resized(m, x, n // 2 + 1)
        for alone in (0, -1) if n % 2 == 0 else (0,):
            x[..., alone] = m.real(x[..., alone])
        return m.real(transform(m, np.concatenate([x, m.conj(x[..., (n - 1) // 2 : 0 : -1])], -1), n, norm))

    return mirrored


def _cosine(*, inverse: bool) -> Transform:
    """The type 2 transform, 2 sum_j x_j cos(pi k (2j + 1) / 2n), through a DFT of twice the length."""

    def transform(m: Arithmetic, x: Array, n: int | None, norm: str | None) -> Num:
        x = _resized(m, x, n)
        _watch_sums(m, 2 * x)
        n = x.shape[-1]
        angles = m.numbers(np.arange(n)) / (2 * n)
        factors = (m.cospi(angles) - 1j * m.sinpi(angles)) * 2
        factors /= _divisor(m, 2 * n, norm, "backward" if inverse else "forward")
        factors[0] /= m.sqrt(2) if norm == "ortho" else 1 + inverse
        before, after = (factors, 1) if inverse else (1, factors)

        def of_real(part: Array) -> Num:
            return m.real(dft(m, _resized(m, part * before, 2 * n))[..., :n] * after)

        return of_real(m.real(x)) + 1j * of_real(m.imag(x)) if m.is_complex(x) else of_real(x)

    return transform


def _along(m: Arithmetic, transform: Transform, x: Array, n: int | None, axis: int, norm: str | None) -> Array:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"unknown norm {norm!r}")
    return np.moveaxis(transform(m, np.moveaxis(x, axis, -1), n, norm), -1, axis)


def _over_axes(m: Arithmetic, kind: str, x: Array, s: Any, axes: Any, norm: str | None) -> Array:
    """A real signal is transformed along the last of the axes first, and restored along it last."""
    axes = range(-len(s or x.shape), 0) if axes is None else axes
    lengths: Sequence[Any] = s or [None] * len(axes)
    steps = [(_OTHER_AXES.get(kind, kind), n, axis) for n, axis in zip(lengths, axes, strict=True)]
    steps[-1] = (kind, *steps[-1][1:])
    for name, n, axis in reversed(steps) if kind == "rfft" else steps:
        x = _along(m, _TRANSFORMS[name], x, n, axis, norm)
    return x


_TRANSFORMS: dict[str, Transform] = {
    "fft": _fft,
    "ifft": _ifft,
    "rfft": _half(_fft),
    "ihfft": _half(_ifft),
    "irfft": _from_half(_ifft),
    "hfft": _from_half(_fft),
    "dct": _cosine(inverse=False),
    "idct": _cosine(inverse=True),
}
_OTHER_AXES = {"rfft": "fft", "irfft": "ifft"}
_FROM_HALF = ("irfft", "hfft")


def _lengths(side: int) -> st.SearchStrategy[int]:
    """Shorter and longer than an axis, odd and even."""
    return st.sampled_from((side, side + 1, 2 * side, 2 * side - 1, max(1, side - 1), side // 2 + 1))


def _one_axis_calls(kind: str) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        shape = draw(shapes(min_rank=1, max_rank=3, min_side=1, max_size=budget))
        kwargs = {"axis": draw(one_axis(len(shape)))} if draw(st.booleans()) else {}
        side = shape[kwargs.get("axis", -1)]
        if draw(SOMETIMES) or (side == 1 and kind in _FROM_HALF):
            kwargs["n"] = draw(_lengths(side))
        return Call({"a": shape}, kwargs)

    return calls


def _several_axes_calls(kind: str, count: int | None) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        shape = draw(shapes(min_rank=count or 1, min_side=1, max_size=budget))
        axes, kwargs = tuple(range(-(count or len(shape)), 0)), {}
        if draw(st.booleans()):
            chosen = draw(st.permutations(range(len(shape))))[: count or draw(st.integers(1, len(shape)))]
            kwargs["axes"] = axes = tuple(axis - len(shape) * draw(SOMETIMES) for axis in chosen)
        if draw(st.booleans()) or (shape[axes[-1]] == 1 and kind in _FROM_HALF):
            if not count and "axes" not in kwargs:
                # Without `axes`, the last len(s) axes are transformed.
                axes = axes[-draw(st.integers(1, len(axes))) :]
            kwargs["s"] = tuple(draw(_lengths(shape[axis])) for axis in axes)
        return Call({"a": shape}, kwargs)

    return calls


def _op(name: str, kind: str, definition: Callable[..., Num], calls: Calls) -> Op:
    dtypes: tuple[str, ...]
    if "dct" in kind:
        # JAX may refuse SciPy's "forward", and must not take it for something else.
        norms, dtypes, result = ["ortho", "backward", "ortho", "backward", "forward"], WIDE, "same"
    else:
        norms, result = ["ortho", "forward", "backward"], "real" if kind in _FROM_HALF else "complex"
        dtypes = WIDE_REAL if kind in ("rfft", "ihfft") else WIDE if kind in _FROM_HALF else REAL_AND_COMPLEX
    keywords = {"norm": st.sampled_from(norms)}
    return Op(name, definition, {}, dtypes, keywords, calls, bound=Bound.NORMWISE, result=result, accumulates=True)


def _one_dimensional(module: str, kind: str) -> Op:
    def definition(m: Arithmetic, a: Num, n: int | None = None, axis: int = -1, norm: str | None = None) -> Num:
        return _along(m, _TRANSFORMS[kind], a, n, axis, norm)

    return _op(f"{module}.{kind}", kind, definition, _one_axis_calls(kind))


def _multidimensional(module: str, kind: str, count: int | None = None) -> Op:
    default_axes = tuple(range(-count, 0)) if count else None

    def definition(m: Arithmetic, a: Num, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Num:
        return _over_axes(m, kind, a, s, axes, norm)

    return _op(f"{module}.{kind}{count or 'n'}", kind, definition, _several_axes_calls(kind, count))


def _lax_fft(m: Arithmetic, x: Num, *, fft_type: str, fft_lengths: Sequence[int]) -> Num:
    return _over_axes(m, fft_type.lower(), m.real(x) if fft_type == "RFFT" else x, fft_lengths, None, None)


@st.composite
def _lax_fft_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, min_side=1, max_size=budget))
    kind = draw(st.sampled_from(("FFT", "IFFT", "RFFT", "IRFFT")))
    lengths = shape[-draw(st.integers(1, min(3, len(shape)))) :]
    x = (*shape[:-1], shape[-1] // 2 + 1) if kind == "IRFFT" else shape
    return Call({"x": x}, {"fft_type": kind, "fft_lengths": lengths})


def _frequencies(name: str, cycles: Callable[[int], Array]) -> Op:
    return Op(
        name,
        lambda m, d, *, n: quotient_or_nan(m, m.numbers(cycles(n)), d * n),
        dtypes=REAL,
        calls=lambda budget: sides(max_side=budget).map(lambda n: Call({"d": ()}, {"n": n})),
        template=f"{name}(d={{d}}, dtype={{d}}.dtype, {{keywords}})",
    )


_COMPLEX_KINDS = ("fft", "ifft", "rfft", "irfft")

OPS = [
    *(_one_dimensional("jax.numpy.fft", kind) for kind in (*_COMPLEX_KINDS, "hfft", "ihfft")),
    *(_multidimensional("jax.numpy.fft", kind, count) for kind in _COMPLEX_KINDS for count in (2, None)),
    *(make("jax.scipy.fft", kind) for kind in ("dct", "idct") for make in (_one_dimensional, _multidimensional)),
    Op(
        "jax.lax.fft",
        _lax_fft,
        dtypes=WIDE,
        calls=_lax_fft_calls,
        bound=Bound.NORMWISE,
        result=lambda fft_type, **_: "real" if fft_type == "IRFFT" else "complex",
        accumulates=True,
        # RFFT takes only real numbers, and one record serves every type.
        template="jax.lax.fft({x}.real if {fft_type} == 'RFFT' else {x}, {fft_type}, {fft_lengths})",
    ),
    _frequencies("jax.numpy.fft.fftfreq", lambda n: (np.arange(n) + n // 2) % n - n // 2),
    _frequencies("jax.numpy.fft.rfftfreq", lambda n: np.arange(n // 2 + 1)),
]

UNCOVERED = dict.fromkeys(("jax.numpy.fft.fftshift", "jax.numpy.fft.ifftshift"), "only moves data")
