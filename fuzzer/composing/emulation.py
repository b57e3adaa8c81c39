"""Run a program's graph in its own dtypes, to learn what can be asked of a compiler at these inputs.

Nobody chose a generated program to be stable. Where one of its steps overflows, or takes the logarithm of a number
that rounding has made zero, any result may be right. Such a value becomes NaN here, and so does all that depends on it.

At the other end, a program on small integers may round nothing at all, and must then be exact. The proof follows two
bounds through the steps: every value is a multiple of a `grain`, and nothing on the way to it exceeds a `size`. Since
`size` ignores cancellation, it also covers the partial results of sums that a compiler has merged or reordered.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzer.composing.dtypes import stored_literal
from fuzzer.composing.forms import Form, Law
from fuzzer.composing.lowering import Undefined, computed, lowered
from fuzzer.composing.syntax import Body, Statement
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Slot, Step
from fuzzer.oracle.arithmetic import Float64
from fuzzer.specs import Spec
from strategies.formats import Array, FloatFormat, format_of, is_float, real_parts, widen

# A real intermediate differs a little from ours, so one within this share of the largest number may have overflowed.
SAFE_RANGE = 1 / 2
_FLOAT64_BITS = 53
_BESIDE_THE_CUT = 2.0**-12


@dataclass(frozen=True)
class Emulated:
    """`outputs` are in float64 or complex128, with NaN where any result may be right."""

    outputs: Sequence[Array]
    is_exact: bool


class _Bounds(NamedTuple):
    size: float
    grain: float

    @staticmethod
    def of(x: Array) -> "_Bounds":
        sizes = abs(real_parts(x).astype(np.float64))
        mantissas, exponents = np.frexp(sizes[np.isfinite(sizes) & (sizes > 0)])
        whole = np.ldexp(mantissas, _FLOAT64_BITS).astype(np.int64)
        lowest_bits = np.ldexp((whole & -whole).astype(np.float64), exponents - _FLOAT64_BITS)
        # A complex product adds two real ones.
        return _Bounds(float(sizes.max()) * (1 + np.iscomplexobj(x)), float(lowest_bits.min(initial=1)))

    def fit(self, fmt: FloatFormat) -> bool:
        """Whether every multiple of the grain up to the size is a normal number of this format."""
        return self.grain >= fmt.smallest_normal and self.size * fmt.unit_roundoff <= self.grain


def flushed(x: Array, fmt: FloatFormat) -> Array:
    if np.iscomplexobj(x):
        return np.asarray(flushed(x.real, fmt) + 1j * flushed(x.imag, fmt))
    return np.where(abs(x) < fmt.smallest_normal, 0, x)


def is_on_the_cut(z: Array) -> Array:
    """Beside the negative real axis, a rounding or the sign of a zero picks the side."""
    return np.asarray(abs(z.imag) <= -_BESIDE_THE_CUT * z.real)


def is_near_underflow(z: Array, fmt: FloatFormat) -> Array:
    """Complex arithmetic multiplies parts on the way, and beside such a number a product that is flushed shows."""
    return np.asarray((z != 0) & (abs(z) * fmt.unit_roundoff < fmt.smallest_normal))


class _Emulator:
    """Observes each step that has a float result."""

    def __init__(self, *, is_exact: bool) -> None:
        self.is_exact, self.has_flushed = is_exact, False
        self._bounds: dict[Slot, _Bounds] = {}

    def __call__(self, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        (result,), (fmt,), form = results, step.formats, step.params["form"]
        assert fmt is not None
        self.is_exact = self.is_exact and self._stays_exact(step, form, operands, fmt)
        if self.is_exact or not step.rounds:
            return [result]
        in_range = self._reach(step, form, operands, result, fmt) <= SAFE_RANGE * fmt.max
        if form.has_cut and fmt.is_complex:
            in_range = in_range & ~is_on_the_cut(operands[0])
        if fmt.is_complex and form.law in (Law.MULTIPLIES, Law.APPROXIMATES):
            for z in (result, *operands) if not form.family else (result,):
                in_range = in_range & ~is_near_underflow(z, fmt)
        rounded = flushed(widen(fmt.round(result)), fmt)
        self.has_flushed |= bool(np.any((real_parts(rounded) == 0) & (real_parts(result) != 0)))
        return [np.where(in_range, rounded, complex(np.nan, np.nan) if fmt.is_complex else np.nan)]

    def _stays_exact(self, step: Step, form: Form, operands: Sequence[Array], fmt: FloatFormat) -> bool:
        if form.law is Law.APPROXIMATES or form.name == "mean":
            return False
        data = zip(step.operands[: form.data], operands, strict=False)
        sizes, grains = zip(*(self._bounds.get(slot) or _Bounds.of(x) for slot, x in data), strict=True)
        bounds, terms = _Bounds(max(*sizes, 1), min(grains)), form.terms(*operands, **step.params["settings"])
        if form.law is Law.ADDS:
            bounds = bounds._replace(size=terms * max(sizes) if form.family else sum(sizes))
        elif form.law is Law.MULTIPLIES:
            bounds = _Bounds(terms * math.prod(max(size, 1) for size in sizes), math.prod(grains))
        self._bounds[step.results[0]] = bounds
        return not step.rounds or bounds.fit(fmt)

    @staticmethod
    def _reach(step: Step, form: Form, operands: Sequence[Array], result: Array, fmt: FloatFormat) -> Array:
        """A bound on the partial results that lead to each element."""
        if not form.family or form.law is Law.APPROXIMATES:
            return np.asarray(abs(result))
        count, terms = len(operands[: form.data]), form.terms(*operands, **step.params["settings"])
        sizes = [abs(x) for x in operands[:count]]
        if terms * math.prod(max(float(x.max()), 1) for x in sizes) <= SAFE_RANGE * fmt.max:
            return np.asarray(abs(result))
        # A mean is divided only after it has been summed.
        return abs(computed(Float64(), step, [*sizes, *operands[count:]])) * (terms if form.name == "mean" else 1)


def _in_hardware(y: Array) -> Array:
    return np.asarray(y, np.complex128 if np.iscomplexobj(y) else np.float64)


def _unless_changed(emulated: Array, exact: Array, spec: Spec) -> Array:
    """NaN where flushing has changed a result outright, as it does the ceiling of a tiny number."""
    floor = format_of(spec.dtype).smallest_normal if is_float(spec.dtype) else 0
    return np.where(np.isclose(emulated, _in_hardware(exact), rtol=1 / 2, atol=floor), emulated, np.nan)


def emulate(graph: Graph, inputs: Sequence[Array]) -> Emulated:
    m = Float64()
    loaded = [m.load(x) for x in inputs]
    normal = [
        flushed(wide, format_of(x.dtype)) if is_float(x.dtype) else wide for x, wide in zip(inputs, loaded, strict=True)
    ]
    # A subnormal may be flushed at any step, and JAX may round a literal twice.
    has_subnormals = not all(map(np.array_equal, loaded, normal))
    is_plain = not has_subnormals and all(_Bounds.of(x).grain >= 1 / 16 for x in graph.constants)
    emulator = _Emulator(is_exact=is_plain)
    emulator.has_flushed = has_subnormals
    try:
        outputs = list(map(_in_hardware, graph.evaluate(m, normal, observer=emulator)))
        if emulator.has_flushed:
            outputs = list(map(_unless_changed, outputs, graph.evaluate(m, loaded), graph.outputs))
    except Undefined:
        return Emulated([np.full(spec.shape, np.nan) for spec in graph.outputs], is_exact=False)
    return Emulated(outputs, emulator.is_exact)


def value_of(statement: Statement, values: Mapping[str, Array]) -> tuple[Array, bool]:
    """One statement's value in its dtype, and whether that is exact. Raises ValueError if some of it is undefined."""
    body = Body((), (statement,), (statement.name,))
    names = tuple(body.free_names())
    graph, types = lowered(body._replace(parameters=names), [Spec.of(values[name]) for name in names])
    emulated = emulate(graph, [values[name] for name in names])
    if np.isnan(emulated.outputs[0]).any():
        raise ValueError("some of its result is undefined")
    return np.array(emulated.outputs[0], types[statement.name].dtype, order="C"), emulated.is_exact


def first_arguments(statement: Statement, values: Mapping[str, Array]) -> list[Array]:
    """What the body of a loop gets in its first turn. A branch gets nothing."""
    settings, named = statement.options, [values[name] for name in statement.operands if isinstance(name, str)]
    if statement.form == "while":
        return [named[0], stored_literal(settings["start"], "int32")]
    if statement.form == "scan":
        return [named[0], np.asarray(named[1][0])]
    if statement.form == "vmap":
        return [np.asarray(x.take(0, 0 if k else settings.get("in_axes", 0))) for k, x in enumerate(named)]
    return []


def values_in(body: Body, values: Mapping[str, Array]) -> dict[str, Array]:
    """The value of each name that has one. In a loop, it is that of the first turn."""
    values = dict(values)
    for statement in body.steps:
        try:
            for inner in statement.blocks:
                arguments = dict(zip(inner.parameters, first_arguments(statement, values), strict=True))
                values = values_in(inner, values | arguments)
            values[statement.name] = value_of(statement, values)[0]
        except (KeyError, ValueError):
            continue
    return values
