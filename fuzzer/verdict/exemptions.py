"""The one table of results that are neither right nor wrong. None of them is a pass.

Each row names its source, the elements that it `applies` to, and the results that it `permits` there. An element is
exempt only if both hold: "may be flushed" permits the flushed result, and nothing else. Where no answer is right the
verdict is `ill-posed`, and where JAX says that this happens it is `documented`. The functions that the rows name are in
`predicates`, and in `op_predicates` for those of single ops.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.model import Verdict
from fuzzer.verdict import op_predicates, predicates
from fuzzer.verdict.comparison import Comparison
from strategies.formats import Array

Test = Callable[[Comparison], Array | bool]


def anything(_: Comparison) -> bool:
    return True


@dataclass(frozen=True)
class Exemption:
    """`ops` confines it to some catalogued ops. With no `applies`, another part of the judge decides that."""

    name: str
    verdict: Verdict
    text: str
    source: str
    applies: Test | None
    permits: Test = anything
    ops: tuple[str, ...] = ()

    @property
    def reason(self) -> str:
        return self.text if self.source == _MATHEMATICS else f"{self.text} ({self.source})"


def _ill_posed(name: str, text: str, applies: Test | None, permits: Test = anything, source: str = "") -> Exemption:
    return Exemption(name, Verdict.ILL_POSED, text, source or _MATHEMATICS, applies, permits)


def _documented(name: str, text: str, source: str, applies: Test | None, permits: Test, *ops: str) -> Exemption:
    return Exemption(name, Verdict.DOCUMENTED, text, source, applies, permits, ops)


def _is_right_once_flushed(comparison: Comparison) -> Array:
    """Whether a result is right, or itself excused, for the inputs with their subnormals set to zero."""
    permitted = np.zeros(len(comparison.asked), bool)
    for flushed in predicates.with_flushed_inputs(comparison.example):
        elements = np.flatnonzero((comparison.failing | comparison.lacking) & ~permitted)
        if len(elements):
            again = Comparison(flushed, elements)
            permitted |= again.asked & ~again.failing
            for _, exempt in exempted(again):
                permitted |= exempt
    return permitted


_MATHEMATICS = "mathematics"
_SHARP_BITS = '"The Sharp Bits", miscellaneous divergences from NumPy'
_WHERE_FAQ = 'JAX FAQ, "Gradients contain NaN where using where"'
_REDUCE = 'XLA, "Operation semantics", Reduce'
_FLUSHING = "and JAX may flush subnormals to zero"
_CASTS = ("jax.numpy.astype", "jax.lax.convert_element_type")
_SYLVESTER = "jax.scipy.linalg.solve_sylvester"

# The first row that fits decides.
_ROWS = (
    # These three hold whatever the result is, so they are applied before anything is computed.
    _ill_posed("non-finite input", "an input is inf or NaN, where this has no agreed value", None),
    _ill_posed(
        "singular", "the problem is singular to working precision: rounding an input can change everything", None
    ),
    _ill_posed(
        "undefined step", "as it is written, a step of the program overflows, or has no value or no slope", None
    ),
    # --- Subnormals ---
    _documented(
        "flushed result",
        f"the exact result is subnormal, {_FLUSHING}",
        _SHARP_BITS,
        predicates.is_subnormal,
        predicates.is_zero,
    ),
    _documented(
        "flushed input",
        f"an input is subnormal, {_FLUSHING}",
        _SHARP_BITS,
        predicates.needs_a_subnormal,
        _is_right_once_flushed,
    ),
    _documented(
        "flushed step",
        f"a step's result is subnormal, {_FLUSHING}",
        _SHARP_BITS,
        predicates.errs_by_a_subnormal,
        predicates.is_as_written_with_flushing,
    ),
    _documented(
        "flushed digits",
        f"the last digits of an operand or result are subnormal, {_FLUSHING}",
        _SHARP_BITS,
        predicates.is_near_underflow,
        predicates.errs_by_those_digits,
    ),
    # --- Limits that one op's documentation states ---
    _documented(
        "ldexp",
        "it flushes subnormals in every dtype",
        "the docstrings of ldexp and frexp in JAX 0.12",
        op_predicates.scales_a_subnormal,
        predicates.is_zero,
        "jax.numpy.ldexp",
        "jax.numpy.frexp",
    ),
    _documented(
        "saturation",
        "an overflow into a format without infinities may saturate or give NaN",
        "OCP 8-bit Floating Point Specification",
        op_predicates.overflows_its_target,
        op_predicates.is_saturated,
        *_CASTS,
    ),
    _documented(
        "subnormal mantissa",
        "it is left open whether a subnormal's leading zeros count as mantissa bits",
        "StableHLO, reduce_precision",
        op_predicates.reduces_a_subnormal,
        op_predicates.is_some_rounding_of_it,
        "jax.lax.reduce_precision",
    ),
    _documented(
        "unfused product",
        "the product may be rounded on its own, and here it overflows",
        "the docstring of fmuladd",
        op_predicates.product_overflows,
        predicates.is_no_number,
        "jax.lax.fmuladd",
    ),
    _documented(
        "narrow scatter",
        "a scatter rounds to the operand's dtype after every update",
        'XLA, "Operation semantics", Scatter',
        op_predicates.scatters_often,
        op_predicates.errs_by_each_update,
        "jax.lax.scatter_add",
        "jax.lax.scatter_sub",
        "jax.lax.scatter_mul",
    ),
    _documented(
        "squarings",
        "the norm needs more squarings than max_squarings, which gives NaN",
        "the docstring of expm",
        op_predicates.needs_more_squarings,
        predicates.is_nan,
        "jax.scipy.linalg.expm",
        "jax.scipy.linalg.expm_frechet",
    ),
    _documented(
        "cancelling spectra",
        "eigenvalues of A and B sum to within tol of 0, which gives NaN",
        "the docstring of solve_sylvester",
        op_predicates.spectra_nearly_cancel,
        predicates.is_nan,
        _SYLVESTER,
    ),
    _documented(
        "skewed eigenvectors",
        "method 'eigen' loses accuracy unless eigenvectors are orthogonal",
        "the docstring of solve_sylvester",
        op_predicates.has_skewed_eigenvectors,
        op_predicates.errs_by_their_condition,
        _SYLVESTER,
    ),
    _documented(
        "fresnel",
        "accuracy is guaranteed only in [-10, 10]",
        "the docstring of fresnel",
        op_predicates.is_past_ten,
        op_predicates.is_within_the_oscillation,
        "jax.scipy.special.fresnel",
    ),
    _documented(
        "asymptotic series",
        "the asymptotic series stops at series_order",
        "the docstring of log_ndtr up to JAX 0.10",
        op_predicates.is_in_the_series,
        op_predicates.errs_by_the_remainder,
        "jax.scipy.special.log_ndtr",
    ),
    _documented(
        "too few iterations",
        "n_iter must grow with |z|",
        "the docstring of bessel_jn",
        op_predicates.has_too_few_iterations,
        predicates.is_finite,
        "jax.scipy.special.bessel_jn",
    ),
    _documented(
        "poisson entropy",
        "the relative error may reach 1e-5",
        "the docstring of poisson.entropy",
        anything,
        op_predicates.errs_by_1e_5,
        "jax.scipy.stats.poisson.entropy",
    ),
    # --- What XLA leaves open ---
    _documented(
        "wrap-around",
        "an integer leaves its dtype's range, and wraps around as in NumPy",
        "StableHLO, integer overflow",
        predicates.has_wide_integers,
        predicates.is_wrapped_around,
    ),
    _documented(
        "reduced products",
        'products have reduced precision on this backend or with this algorithm, and "highest" passes',
        "jax.lax.Precision and DotAlgorithmPreset",
        None,
        anything,
    ),
    # --- No value ---
    _ill_posed("no derivative", "the derivative does not exist at this point", predicates.has_no_derivative),
    _ill_posed(
        "guarded infinity",
        "a guard that depends on the dtype stands in for a value that is not finite",
        predicates.is_guarded_infinity,
    ),
    _ill_posed("no value", "the function has no value at this point", predicates.is_undefined),
    _ill_posed("outside the domain", "an operand is outside the op's domain", predicates.is_outside_the_domain),
    _ill_posed(
        "complex infinity",
        "a complex input is inf or NaN, where this has no agreed value",
        predicates.needs_a_complex_infinity,
    ),
    _ill_posed(
        "spreading NaN",
        "an operand is NaN, which may spread even where it plays no part",
        predicates.has_a_nan_operand,
        predicates.is_nan,
    ),
    _ill_posed(
        "as written",
        "rounding each step of the program as it is written gives this result",
        predicates.is_emulated,
        predicates.is_as_emulated,
    ),
    _ill_posed(
        "pole",
        "the result hangs on the last bit of an input, at a pole or the end of a support",
        predicates.is_infinite,
        predicates.is_a_neighbours_result,
    ),
    _ill_posed(
        "pole nearby", "rounding an input may reach a pole", predicates.is_a_lone_infinity, predicates.is_a_pole_nearby
    ),
    _ill_posed(
        "vanishing divisor", "rounding an input can take a divisor through zero", predicates.has_a_vanishing_divisor
    ),
    _ill_posed(
        "beyond a norm", "the exact result is undefined or out of the dtype's range", predicates.is_beyond_a_norm
    ),
    _ill_posed(
        "out of range",
        "the exact result is out of the dtype's range",
        predicates.follows_an_overflow,
        predicates.is_no_number,
    ),
    _ill_posed(
        "rounded count",
        "a count is too large for the dtype to hold, and its neighbour gives this",
        predicates.has_large_count,
        predicates.is_that_of_the_next_count,
    ),
    _ill_posed(
        "breakdown", "a matrix in it is singular to working precision", predicates.factorises, predicates.is_a_breakdown
    ),
    # --- No derivative, though differences give one ---
    _ill_posed(
        "kink",
        "the function has a kink here, so it has no derivative",
        predicates.is_at_a_kink,
        predicates.is_no_number,
    ),
    _ill_posed(
        "kink elsewhere",
        "an output has no derivative here, and a zero cotangent does not keep its NaN out",
        predicates.is_reached_by_a_kink,
        predicates.is_nan,
        _WHERE_FAQ,
    ),
    _ill_posed(
        "own sides",
        "several outputs have a kink here, and each may take its own side",
        predicates.is_at_a_kink,
        predicates.is_sum_of_subgradients,
    ),
    _ill_posed(
        "undefined primal",
        "the function has no value at this point, so it has no derivative",
        predicates.differentiates_a_nan,
    ),
    _ill_posed(
        "discontinuity",
        "the function is not continuous at this point, so it has no derivative",
        predicates.differentiates_a_jump,
    ),
    _ill_posed(
        "singular factors",
        "the factors are singular to working precision, so they have no derivative",
        predicates.has_singular_factors,
    ),
    _ill_posed(
        "primal overflow",
        "the function itself is out of the dtype's range at this point",
        predicates.differentiates_an_overflow,
    ),
    _documented(
        "partial result",
        "a partial sum or product leaves the dtype's range in some order, and XLA may use any order",
        _REDUCE,
        predicates.accumulates,
        predicates.is_lost_on_the_way,
    ),
    # --- Explained, and yet useless ---
    _ill_posed("no right digit", "rounding explains the error, but it leaves no right digit", predicates.lacks_digits),
)
EXEMPTIONS = {row.name: row for row in _ROWS}


def exempted(comparison: Comparison, among: Array | None = None) -> Iterator[tuple[Exemption, Array]]:
    """Each row that excuses some of the elements that fail or have no right digit, with a mask of those."""
    left = comparison.failing | comparison.lacking if among is None else among.copy()
    for row in _ROWS:
        if not left.any():
            return
        if row.applies is None or (row.ops and comparison.spec.op.name not in row.ops):
            continue
        # An element that is explained needs no excuse but the last, unless flushing is why it has no digit.
        candidates = left if row.name.startswith(("flushed", "no right")) else left & ~comparison.lacking
        for test in (row.applies, row.permits):
            if candidates.any():
                candidates = candidates & test(comparison)
        if candidates.any():
            left &= ~candidates
            yield row, candidates
