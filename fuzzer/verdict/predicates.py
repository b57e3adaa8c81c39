"""The predicates behind the general rows of the table in `exemptions`.

Each takes the `Comparison` of one example, and gives a mask of its elements or one answer for them all. A row uses two:
one says where it applies, and one which results it permits there. "flushed result" pairs `is_subnormal` with `is_zero`,
so for an exact 1e-40 in float32 a result of 0 is exempt, and 1e-30 still fails.

Those that speak of one op's documentation are in `op_predicates`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fuzzer.ops.data import inside_domains
from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.operations import Operation, Rounding
from fuzzer.oracle.summations import RangeWatch
from fuzzer.verdict import singularities, subgradients, thresholds
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.conditioning import reach_of_derivative
from fuzzer.verdict.dependence import depends_on
from fuzzer.verdict.example import Example
from fuzzer.verdict.noise import LINEAR_ALGEBRA, Noise
from fuzzer.verdict.specification import Specification
from strategies.formats import Array, format_of, is_float, real_parts, widen

# With subnormals in more inputs than this, they are only flushed all together.
_MOST_FLUSHED_ALONE = 4
# Pairs of opposite noise.
_BREAKDOWN_SAMPLES = 4
# A relative move that float64 resolves.
_OFF_A_KINK = 2.0**-30

# --- Kinds of result ---


def is_zero(c: Comparison) -> Array:
    return np.asarray(c.example.got == 0)


def is_nan(c: Comparison) -> Array:
    return np.asarray(np.isnan(c.example.got))


def is_finite(c: Comparison) -> Array:
    return np.asarray(np.isfinite(c.example.got))


def is_no_number(c: Comparison) -> Array:
    return ~is_finite(c)


def lacks_digits(c: Comparison) -> Array:
    return c.lacking


def _each(c: Comparison, among: Array, test: Callable[[int], bool]) -> Array:
    """A mask of the failing elements `among` these that pass a costly test.

    It stops at the first that does not, since the example then fails whatever the others do.
    """
    found = np.zeros(len(among), bool)
    for element in np.flatnonzero(among & c.failing).tolist():
        if not test(element):
            break
        found[element] = True
    return found


# --- Subnormals ---


def smallest_kept(example: Example) -> Array:
    """For each element, the least magnitude that the backend does not flush."""
    return example.of_formats(lambda fmt: fmt.smallest_normal * example.spec.flushes(fmt))


def is_subnormal(c: Comparison) -> Array:
    """Also a normal number that rounding on the way may take below the least one. Each part is flushed by itself."""
    values = c.example.values
    sizes = np.maximum(abs(values.real), abs(values.imag))
    return np.asarray(sizes - np.minimum(c.steps, sizes / 2) < smallest_kept(c.example))


def needs_a_subnormal(c: Comparison) -> Array:
    return depends_on(c.example, c.example.batch.subnormals)


def with_flushed_inputs(example: Example) -> Iterator[Example]:
    """With the subnormals of all the inputs set to zero, and then with those of each one alone."""
    batch, stored = example.batch, example.stored

    def flushed(x: Array) -> Array:
        if x.dtype.kind == "c":
            parts = np.stack([flushed(x.real), flushed(x.imag)], axis=-1)
            return np.ascontiguousarray(parts).view(x.dtype).reshape(x.shape)
        return np.where(batch.subnormals(x), x * x.dtype.type(0), x)

    having = [index for index, x in enumerate(stored) if batch.subnormals(x).any()]
    for chosen in [having, *([[index] for index in having] if 1 < len(having) <= _MOST_FLUSHED_ALONE else [])]:
        yield example.at_inputs([flushed(x) if index in chosen else x for index, x in enumerate(stored)])


def errs_by_a_subnormal(c: Comparison) -> Array:
    """By no more than a few flushed terms. A flushed step that costs more than that is the formula's fault."""
    return np.asarray(c.errors <= thresholds.INPUT_LIMIT[32] * smallest_kept(c.example))


class _Flushing(Summation):
    """Flushes to zero each subnormal result of a step that rounds, as the backend may."""

    def __init__(self, spec: Specification) -> None:
        self._spec = spec

    def step(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        results, fmt = compute(*operands), operation.format
        if operation.rounding is Rounding.NONE or fmt is None or not self._spec.flushes(fmt):
            return results
        return [np.where(abs(y) < fmt.smallest_normal, y * 0, y) if y.dtype.kind in "fc" else y for y in results]


def is_as_written_with_flushing(c: Comparison) -> Array | bool:
    """The results that the program gives, to within tolerance A, if each of its steps flushes subnormals."""
    if (written := c.example.written) is None:
        return False
    return np.asarray(abs(c.example.got - written.at(written.inputs, None, _Flushing(c.spec))) <= c.steps)


def is_emulated(c: Comparison) -> bool:
    return c.spec.particulars.as_written is not None and not c.spec.particulars.is_exact


def is_as_emulated(c: Comparison) -> Array:
    """Where rounding itself goes past tolerance A. Noise is only sampled, and misses some ties and comparisons."""
    example, emulated = c.example, c.spec.particulars.as_written
    assert emulated is not None
    # A derivative is emulated from JAX's rules. What those get wrong without rounding fails in `rules`, with no excuse.
    moved = abs(emulated - example.values)
    slack = np.minimum(c.steps + c.spec.step_allowance(c.spec.coarsest) * abs(emulated), moved / 2)
    return np.asarray((moved > c.steps) & ((example.got == emulated) | (abs(example.got - emulated) < slack)))


def _underflow_factor(c: Comparison) -> float:
    """A normwise bound speaks of all down to one roundoff of the largest entry. How far below normal is that?"""
    example, fmt = c.example, c.spec.format
    largest = [np.max(abs(real_parts(x)), initial=0) for x in example.stored if is_float(x.dtype)]
    largest += np.unique(example.magnitudes(example.values)[c.spec.compared]).tolist()
    return max((float(fmt.smallest_normal / fmt.unit_roundoff / size) for size in largest if size > 0), default=0.0)


def is_near_underflow(c: Comparison) -> bool:
    return c.spec.is_normwise and c.spec.flushes(c.spec.format) and _underflow_factor(c) > 1


def errs_by_those_digits(c: Comparison) -> Array:
    return np.asarray(c.shares <= thresholds.LEAST_MARGIN * _underflow_factor(c))


# --- Integers ---


def has_wide_integers(c: Comparison) -> Array | bool:
    return c.spec.traced.has_wide_integers if c.spec.traced else c.example.discrete


def is_wrapped_around(c: Comparison) -> Array:
    """In a user's function, what the program gives with integers that wrap. Of an op, the exact result's last bits."""
    example = c.example
    if written := example.written:
        return np.asarray(abs(example.got - written.values) <= c.steps)
    permitted, outputs = np.zeros(len(c.asked), bool), example.batch.outputs
    stored = [y for output in outputs for y in output[example.row]]
    for i in np.flatnonzero(c.failing & example.discrete & np.isfinite(example.values)).tolist():
        if stored[i].dtype.kind in "iu":
            permitted[i] = (int(example.evaluation.values[i]) - int(stored[i])) % 2 ** (8 * stored[i].itemsize) == 0
    return permitted


# --- No value ---


def has_no_derivative(c: Comparison) -> Array:
    return np.asarray(~np.isfinite(c.example.values) & bool(c.spec.order))


def is_guarded_infinity(c: Comparison) -> Array:
    return np.asarray(~np.isfinite(c.example.values) & bool(c.spec.traced and c.spec.traced.lacks_guards))


def is_undefined(c: Comparison) -> Array:
    """Unless IEEE 754 or the op's documentation promises NaN. Nothing is promised of complex or integer infinities."""
    example = c.example
    has_no_promise = example.discrete | example.of_formats(lambda fmt: fmt.is_complex).astype(bool)
    return np.asarray(
        ~np.isfinite(example.values) & (has_no_promise | (np.isnan(example.values) & (not c.spec.op.promises_nan)))
    )


def is_outside_the_domain(c: Comparison) -> bool:
    spec = c.spec
    if spec.op.promises_nan and not spec.order:
        return False
    calls = (dict(zip(spec.program.operands, call, strict=True)) for call in singularities.operands_of_calls(c.example))
    return not all(inside_domains(spec.op, operands, spec.kwargs) for operands in calls)


def needs_a_complex_infinity(c: Comparison) -> Array | bool:
    return not c.spec.is_exact and depends_on(c.example, lambda x: ~np.isfinite(x) & (x.dtype.kind == "c"))


def has_a_nan_operand(c: Comparison) -> bool:
    spec = c.spec
    if spec.op.promises_nan or spec.is_exact or not spec.op.is_elementwise:
        return False
    return any(np.isnan(real_parts(x)).any() for x in c.example.stored)


def is_infinite(c: Comparison) -> Array:
    return np.asarray(np.isinf(c.example.values) & (not c.spec.op.promises_nan))


def is_a_neighbours_result(c: Comparison) -> Array:
    # The roundings that nobody is blamed for: all of a generated program's, and otherwise the deliberate ones.
    noise = c.spec.traced and (c.tolerances.chosen_noise if c.spec.asks_inputs else c.tolerances.written_noise)
    return singularities.hangs_on_the_last_bit(c.nearby, noise or None)


def is_a_lone_infinity(c: Comparison) -> Array:
    is_promised = np.isinf(c.example.values) & c.spec.op.promises_nan
    return np.asarray(np.isinf(c.example.got) & ~is_promised & c.spec.reference.lanewise)


def is_a_pole_nearby(c: Comparison) -> Array:
    def test(i: int) -> bool:
        turns_often = np.isfinite(c.example.values[i]) and singularities.oscillates(c.nearby, i)
        return turns_often or singularities.reaches_a_pole(c.nearby, i)

    return _each(c, is_a_lone_infinity(c), test)


def has_a_vanishing_divisor(c: Comparison) -> Array | bool:
    """The slightest move, either way, changes a quotient's leading digit alike: its divisor's terms had cancelled."""
    example, spec = c.example, c.spec
    if spec.reference.lanewise or spec.is_normwise or spec.order or example.needs_equality or not example.is_precise:
        return False
    ahead, behind = c.nearby.sides - example.values
    is_apart = np.minimum(abs(ahead), abs(behind)) > thresholds.NO_DIGIT * abs(example.values)
    # Zero on both sides is what a test for equality gives.
    return np.asarray(is_apart & (abs(ahead - behind) < abs(ahead) / 2) & (example.values != 0) & c.nearby.sides.any(0))


def _overflowing(c: Comparison) -> Array:
    return np.asarray(np.isfinite(c.example.values) & (abs(c.example.values) > c.example.largest))


def is_beyond_a_norm(c: Comparison) -> bool:
    """One entry that is undefined or overflows spoils the norm, and may spread to the others."""
    return c.spec.is_normwise and bool(np.any((_overflowing(c) | np.isnan(c.example.values)) & c.spec.compared))


def follows_an_overflow(c: Comparison) -> Array:
    """An op may compute one output from another. A user's function may have many that are unrelated."""
    overflowing, got = _overflowing(c), c.example.got
    others = (overflowing.sum() > overflowing) & (c.spec.traced is None)
    return np.asarray(others | (overflowing & (np.isnan(got) | np.iscomplexobj(got))))


def factorises(c: Comparison) -> bool:
    """A user's function that solves or factorises. A catalogued op has its own condition number for this."""
    return c.spec.traced is not None and c.example.written is not None and not is_finite(c)[c.failing].all()


def is_a_breakdown(c: Comparison) -> Array:
    """NaN or inf, in an element that a factorisation's backward error alone can leave with no value or no digit."""
    written = c.example.written
    assert written is not None
    factorisations = LINEAR_ALGEBRA - {Rounding.FOURIER}
    model = c.tolerances.noise_model(lambda fmt: thresholds.BREAKDOWN * fmt.unit_roundoff, factorisations)
    noises = (Noise(model, seed, sign) for seed in range(_BREAKDOWN_SAMPLES) for sign in (1, -1))
    changes = np.array([written.at(written.inputs, None, noise) for noise in noises]) - written.values
    keeps_a_digit = np.all(abs(changes) <= abs(written.values) + c.example.batch.scales, axis=0)
    return np.asarray(is_no_number(c) & np.isfinite(written.values) & ~keeps_a_digit)


def _large_counts(example: Example) -> list[int]:
    """Counts are taken as exact, but past 1 / roundoff a dtype skips whole numbers, so they are rounded as well."""
    floats = ((index, x) for index, x in enumerate(example.stored) if is_float(x.dtype) and x.size == 1)
    return [
        i
        for i, x in floats
        if i not in example.batch.moved and 1 <= abs(widen(x)) * format_of(x.dtype).unit_roundoff < np.inf
    ]


def has_large_count(c: Comparison) -> bool:
    return c.spec.op.is_elementwise and bool(_large_counts(c.example))


def is_that_of_the_next_count(c: Comparison) -> Array:
    example, permitted = c.example, np.zeros(len(c.asked), bool)
    for index in _large_counts(example):
        x = example.stored[index]
        for step in (2, -2):
            neighbour = np.asarray(widen(x) * (1 + step * format_of(x.dtype).unit_roundoff)).astype(x.dtype)
            other = example.at_inputs([*example.stored[:index], neighbour, *example.stored[index + 1 :]])
            allowed = c.spec.input_allowance(c.spec.format) * abs(other.values)
            permitted |= np.isfinite(other.errors) & (other.errors <= allowed)
    return permitted


# --- No derivative ---


def is_at_a_kink(c: Comparison) -> Array | bool:
    return bool(c.spec.order) and c.nearby.kinks


def is_reached_by_a_kink(c: Comparison) -> Array | bool:
    """One NaN at a kink spreads through the sums of a derivative."""
    example, written = c.example, c.example.written
    if not (c.spec.order and np.isnan(example.got).any()):
        return False
    if c.spec.traced is None:
        return bool(c.nearby.kinks.any() or np.isnan(example.values).any()) or singularities.has_a_kink_anywhere(
            example
        )
    if written is None or not (c.nearby.kinks.any() or np.isnan(example.values).any()):
        return False
    # The program shows where its NaN goes. One that is there beside the point too comes from something else.
    perturber = example.perturber(lambda _: _OFF_A_KINK, on=written)
    beside = [perturber.beside(np.linspace(0.5, 1, perturber.size) * sign) for sign in (1, -1)]
    return np.asarray(np.isnan(written.values) & np.isfinite(beside).any(0))


def is_sum_of_subgradients(c: Comparison) -> Array:
    def test(i: int) -> bool:
        return subgradients.is_sum_of_subgradients(c.example, np.eye(1, len(c.asked), i)[0], float(c.inputs[i]))

    return _each(c, c.nearby.kinks & is_finite(c) & (c.spec.order == 1), test)


def differentiates_a_nan(c: Comparison) -> Array | bool:
    """In a user's function, it reaches the elements that the program as written makes NaN."""
    example = c.example
    if not c.spec.order:
        return False
    reached = ~np.isfinite(example.written.values) if example.written else np.ones(len(c.asked), bool)
    return bool(np.any(reached & c.failing)) and singularities.has_no_value(example) and reached


def differentiates_a_jump(c: Comparison) -> bool:
    return bool(c.spec.order) and c.spec.traced is None and singularities.stands_apart(c.example)


def has_singular_factors(c: Comparison) -> bool:
    return bool(c.spec.order and c.spec.op.derivative_condition) and not reach_of_derivative(c.example) < 1


def _watched(c: Comparison) -> RangeWatch:
    """Evaluate the reference again, and note which of its partial results could leave the dtype's range."""
    watch, evaluation = RangeWatch(c.spec.format), c.example.evaluation
    evaluation.at(evaluation.inputs, None if c.spec.op.accumulates else [0], watch)
    return watch


def differentiates_an_overflow(c: Comparison) -> bool:
    return bool(c.spec.order) and c.spec.traced is None and _watched(c).primal_overflows


def accumulates(c: Comparison) -> bool:
    """The op itself is a sum, product, cumulative form, contraction or Fourier transform."""
    return c.spec.op.accumulates


def is_lost_on_the_way(c: Comparison) -> Array:
    """An overflow gives inf or NaN. A product that underflows gives too little, and a sum only lacks those terms."""
    example, spec, watch = c.example, c.spec, _watched(c)
    got, fmt = example.got, spec.format
    permitted = np.zeros(len(got), bool)
    if not np.isfinite(got[c.failing]).all():
        # The sum of an element's own terms shows in what moving the inputs does to it.
        c.tolerances.inputs.in_full()
        terms = np.asarray(c.tolerances.sensitivity) / spec.input_allowance(fmt)
        has_large_terms = terms > fmt.max / (1 if not watch.overflows else 8)
        permitted = ~np.isfinite(got) & (
            has_large_terms | (watch.overflows and (watch.has_products or spec.order > 0 or len(example.stored) > 2))
        )
    if watch.product_underflows:
        # Where subnormals are kept they lose their digits one by one, and a derivative adds up several products.
        permitted |= np.isfinite(got) if spec.order or fmt.is_complex or not spec.flushes(fmt) else got == 0
    elif watch.underflows:
        lost = (
            4
            * fmt.smallest_normal
            * float(to_hardware(np.array([watch.gain]))[0])
            * sum(x.size for x in example.stored)
        )
        permitted |= c.errors <= lost + c.inputs
    return permitted
