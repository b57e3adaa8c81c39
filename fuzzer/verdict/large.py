"""Judge an example with too many numbers for mpmath to work out its bound.

The bound comes from hardware floats that have more bits than the result. mpmath then confirms the worst elements
by high-precision differences, so it is still mpmath alone that fails a case.
"""

import math
from collections.abc import Sequence

import numpy as np

from fuzzer.model import Kind, Verdict
from fuzzer.oracle.arithmetic import HAS_EXTENDED
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import as_text, mp, to_mp
from fuzzer.oracle.summations import Jittery
from fuzzer.verdict.allowance import allowance
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array

LARGE = 1024
_STEP = 2.0**-30
_CONFIRMED = 3


def is_large(problem: Problem) -> bool:
    """Whether this way is both needed and open."""
    has_bits = problem.bits <= 32 or HAS_EXTENDED
    # Differences of a sweep keep some 35 bits.
    has_values = not problem.order or problem.is_swept or (problem.split.core.swept_orders and problem.bits <= 32)
    return bool(
        problem.work > LARGE / (1 + 15 * (problem.order > 1)) and has_bits and has_values and not problem.is_exact
    )


def large_ruling(problem: Problem, example: int, suspects: Sequence[int]) -> Ruling | None:
    """None if hardware floats cannot tell."""
    stored, got = problem.inputs_of(example), problem.got[example]
    quick = QuickEvaluation(problem.split.core, stored, extended=problem.bits > 32)
    try:
        values = quick.values
    except TypeError:  # Much of SciPy and all of LAPACK take no long double.
        return None
    pending = np.zeros(len(got), bool)
    pending[list(suspects)] = True
    if not np.all(abs(values[pending]) < problem.format.max):
        return None
    error = np.where(np.isfinite(got), abs(got - values), np.inf)
    perturber = Perturber(quick, problem.movable, problem.is_normwise)
    # A zero that cancellation made would not survive noise in the intermediates, while that of a mask does.
    unproven = pending & (values == 0) & (error == 0)
    if unproven.any():
        unproven &= (quick.at(quick.inputs, None, Jittery(0, _STEP)) != 0) | (problem.traced is None)
    unit, sensitivity = _bound(problem, perturber, pending & (error > 0))
    ratios = np.where(pending, error / unit, 0)
    over = ratios > problem.threshold
    at_kink = np.zeros(len(got), bool)
    if over.any() and not problem.needs_equality(stored):
        over, at_kink = _beyond_nearby(problem, perturber, got, over, problem.threshold * unit)
    doubtful = np.flatnonzero(over)[np.argsort(-error[over], kind="stable")][:_CONFIRMED]
    for i in [*doubtful.tolist(), *np.flatnonzero(unproven)[:1].tolist()]:
        exact = ExactEvaluation(problem.split.core, stored, problem.negligible).element(i, complex(values[i]))
        if not mp.isfinite(exact):
            return None
        true_error = float(abs(to_mp(got[i]) - exact)) if np.isfinite(got[i]) else math.inf
        if true_error > problem.threshold * unit[i]:
            condition = float(sensitivity[i] / abs(exact)) if exact else None
            evidence = problem.evidence([(example, i)], [exact], [problem.threshold * unit[i]], condition=condition)
            kind = Kind.INACCURATE if np.isfinite(got[i]) else Kind.NONFINITE
            reason = f"got {evidence.got[0]}, exact {as_text(exact, max(9, problem.bits // 4 + 1))}"
            return Ruling(Verdict.FAIL, reason, kind, float(true_error / unit[i]), true_error, evidence)
    if over.any() or (unproven.sum() > 1 and problem.traced is None):
        return None
    if at_kink.any():
        return Ruling(Verdict.ILL_POSED, "the function has kinks here, too many to test each subgradient")
    return Ruling(Verdict.PASS, ratio=float(np.max(ratios, where=ratios <= problem.threshold, initial=0)))


def _bound(problem: Problem, perturber: Perturber, erring: Array) -> tuple[Array, Array]:
    """The error that makes a ratio of 1, and the sensitivity."""
    values = perturber.evaluation.values
    unit = problem.roundoff * problem.magnitudes(values) + problem.floor
    if not erring.any() or problem.needs_equality(perturber.evaluation.stored):
        return np.where(erring, problem.floor, unit), np.zeros(len(values))
    sensitivity = problem.magnitudes(perturber.sensitivity(_STEP if problem.order < 2 else 2.0**-20))
    scale = problem.magnitudes(values) + sensitivity
    allowed = allowance(problem, lambda *sizes: problem.magnitudes(perturber.noise_bound(*sizes)), scale)
    unit = unit + problem.roundoff * sensitivity + allowed / problem.threshold
    return np.where(problem.discrete, problem.floor, unit), sensitivity


def _beyond_nearby(
    problem: Problem, perturber: Perturber, got: Array, over: Array, tolerance: Array
) -> tuple[Array, Array]:
    """Which of `over` no nearby input explains, and which others lie at a kink whose sides are too many to try."""
    rows = np.array([perturber.evaluation.values, *perturber.nearby(problem.threshold * problem.roundoff)])
    explained = np.ones(len(got), bool)
    for part in (np.real, np.imag):
        explained &= (part(got) >= np.nanmin(part(rows), 0) - tolerance) & (
            part(got) <= np.nanmax(part(rows), 0) + tolerance
        )
    over = over & ~explained
    if not problem.order or not over.any():
        return over, np.zeros(len(got), bool)
    direction = np.random.default_rng(0).choice((-1.0, 1.0), perturber.size) * np.linspace(0.5, 1, perturber.size)
    jumps = abs(perturber.beside(direction * _STEP) - perturber.beside(-direction * _STEP)) > tolerance
    # One NaN at a kink spreads through the sums of a derivative.
    at_kink = over & np.where(np.isfinite(got), jumps, jumps.any())
    return over & ~at_kink, at_kink
