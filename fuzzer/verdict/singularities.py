"""Tests for points where a function has no one value or no derivative: poles, ends of a support, jumps.

The predicates of `exemptions` use them. No op lists its singularities, so each test evaluates the reference beside the
point. Most compare a tiny move with a far larger one: a smooth function changes in proportion, while across a jump both
change it alike. At 0, moves of 2^-40 and 2^-30 change the slope of |x| by the same amount, and that of x^2 by amounts a
thousand times apart.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fuzzer.oracle.arithmetic import Float64, Precise
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import to_hardware
from fuzzer.oracle.perturbation import Perturber
from fuzzer.oracle.references import jvp
from fuzzer.verdict import thresholds
from fuzzer.verdict.example import Example
from fuzzer.verdict.neighbourhood import Neighbourhood, noisy_values
from fuzzer.verdict.noise import NoiseModel
from strategies.formats import Array
from strategies.values import Recipe

_OSCILLATION_SAMPLES = 16
# A pole is approached to 2**-k of the reach for each of these k, so the end of the support is found more closely still.
_POLE_DISTANCES, _BISECTIONS = (12, 22, 32), 44
# Relative moves, tiny and far larger, to both sides. The order is the one that each caller unpacks.
_ACROSS_A_JUMP = (2.0**-90, 2.0**-60, -(2.0**-90), -(2.0**-60))
_ACROSS_A_KINK = (2.0**-40, -(2.0**-40), 2.0**-30, -(2.0**-30))


def oscillates(nearby: Neighbourhood, element: int) -> bool:
    """Whether the result rises and falls several times, and by much, along one line within reach of the inputs."""
    direction, exact = np.linspace(0.5, 1, nearby.perturber.size), nearby.example.values[element]
    values = nearby.rows(
        direction * share for share in np.sort(np.random.default_rng(0).uniform(-1, 1, _OSCILLATION_SAMPLES))
    )[:, element]
    rises = [
        (b - a).real > 0
        for a, b in pairwise(values[np.isfinite(values)])
        if abs(b - a) > abs(exact) * thresholds.LEAST_SWING
    ]
    return sum(a != b for a, b in pairwise(rises)) >= thresholds.LEAST_TURNS


def reaches_a_pole(nearby: Neighbourhood, element: int) -> bool:
    """Whether a support ends within reach of the inputs, and toward that end the result grows to the infinity got."""
    direction, sign = np.linspace(0.5, 1, nearby.perturber.size), np.sign(nearby.example.got[element].real)

    def at(share: float) -> complex:
        return nearby.rows([direction * share])[0, element]  # type: ignore[no-any-return]

    def is_inside(share: float) -> bool:
        return bool(np.isfinite(y := at(share)) and y)

    within = is_inside(0.0)
    across = next((side for side in (1.0, -1.0) if is_inside(side) != within), None)
    if across is None:
        return False
    inside, outside = (0.0, across) if within else (across, 0.0)
    toward = outside - inside
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_inside(middle) else (inside, middle)
    far, near, nearest = (sign * at(inside - math.copysign(2.0**-bits, toward)).real for bits in _POLE_DISTANCES)
    # A logarithm gains as much in each of these steps, a power more, and a bounded function far less.
    return bool(nearest - near > thresholds.POLE_GROWTH * (near - far) > 0)


def hangs_on_the_last_bit(nearby: Neighbourhood, noise: NoiseModel | None) -> Array:
    """For infinite exact values, at a pole or outside a support: whether a neighbouring input gives the result.

    So may this noise, if it tips the comparison that chose the infinity.
    """
    example, rows = nearby.example, nearby.corners.real
    if noise:
        rows = np.concatenate([rows, noisy_values(example, noise).real])
    got, exact, spec = example.got.real, example.values.real, example.spec
    is_near = np.isinf(got) & (rows * got > 0).any(0)
    if np.isnan(got).any():
        # Far out, the poles at the integers lie closer together than the reach.
        beside = nearby.rows_by(nearby.both_ways(min(spec.coarsest.unit_roundoff, 0.3 / nearby.largest_input)))
        is_near |= np.isnan(got) & np.isfinite(beside).all(0)
    if spec.reference.lanewise and np.isfinite(got).any():
        rows = np.concatenate([rows, nearby.closing_in.real])
    finite = np.isfinite(rows)
    low, high = np.where(finite, rows, np.inf).min(0), np.where(finite, rows, -np.inf).max(0)
    # At the edge of a support, which is no pole, the samples fall short of the value at the very edge.
    room = np.where((rows == exact).any(0), high - low, 0) + spec.input_allowance(spec.format) * abs(got)
    is_between = (got >= np.minimum(low - room, exact)) & (got <= np.maximum(high + room, exact))
    return np.asarray(is_near | (np.isfinite(got) & finite.any(0) & is_between))


def has_no_value(example: Example) -> bool:
    """Whether the function that is differentiated is NaN here. Central differences step over the point itself."""
    spec = example.spec

    def is_nan(call: Sequence[Array]) -> bool:
        # Hardware floats can only lose more values than mpmath does, so they go first.
        for m in (Float64(), Precise())[: 1 if example.spec.is_large else 2]:
            if not any(np.any(m.isnan(y)) for y in spec.primal(m, [m.load(x) for x in call])):
                return False
        return True

    return any(map(is_nan, operands_of_calls(example)))


def has_finite_value(example: Example) -> bool:
    """Whether every output of the op itself, without its transforms, is finite in float64."""
    m = Float64()
    calls = (example.spec.primal(m, [m.load(x) for x in call]) for call in operands_of_calls(example))
    return all(np.isfinite(y).all() for outputs in calls for y in outputs)


def operands_of_calls(example: Example) -> list[Sequence[Array]]:
    count = len(example.spec.program.operands)
    return [call[:count] for call in example.spec.calls(example.stored)]


def _sides(example: Example, evaluation: ExactEvaluation, direction: Array, amounts: Sequence[float]) -> list[Array]:
    """The results after the differentiated operand is moved along a direction by each of these relative amounts."""
    perturber = Perturber(evaluation, {example.spec.wrt: 1.0})
    return [perturber.beside(np.resize(direction, perturber.size) * amount) for amount in amounts]


def _is_plain_operand(example: Example) -> bool:
    """Matrices have directions of their own, along which the derivative's own test for kinks has looked."""
    spec = example.spec
    return spec.wrt < len(spec.program.operands) and not spec.op.operand(spec.program.operands[spec.wrt]).structures


def stands_apart(example: Example) -> bool:
    """Whether the op's value jumps on both sides, as a mode does when a tie is broken."""
    spec = example.spec
    for call in operands_of_calls(example) if _is_plain_operand(example) and not example.spec.is_large else ():
        evaluation = ExactEvaluation(spec.primal, call, spec.negligible, arb=True)
        values, direction = (
            to_hardware(evaluation.values),
            np.random.default_rng(0).uniform(0.5, 1, 2 * call[spec.wrt].size),
        )
        changes = abs(np.array(_sides(example, evaluation, direction, _ACROSS_A_JUMP)) - values)
        # A continuous function changes far less for a far smaller move.
        is_seen = np.isfinite(changes[::2]) & (changes[::2] > abs(values) * 2.0**-30 + spec.least_change)
        jumps = is_seen & (changes[1::2] < 2 * changes[::2])
        if jumps.all(0).any():
            return True
    return False


def has_a_kink_anywhere(example: Example) -> bool:
    """Whether any output of the op has a kink here, even one that the derivative is not of."""
    spec, rng = example.spec, np.random.default_rng(0)
    for call in operands_of_calls(example) if _is_plain_operand(example) else ():
        x = call[spec.wrt]
        tangent = Recipe("unit").expand(x.dtype, x.shape)
        evaluation = ExactEvaluation(jvp(spec.primal, spec.wrt), [*call, tangent], spec.negligible, arb=True)
        if np.isnan(to_hardware(evaluation.values)).any():
            return True
        direction = rng.choice((-1, 1), 2 * x.size) * rng.uniform(0.5, 1, 2 * x.size)
        ahead, behind, far_ahead, far_behind = _sides(example, evaluation, direction, _ACROSS_A_KINK)
        near, far = abs(ahead - behind), abs(far_ahead - far_behind)
        is_seen = near > spec.least_change + thresholds.LEAST_SEEN_CHANGE * abs(ahead)
        if np.any(~np.isfinite(near) | (is_seen & (near > far * thresholds.JUMP_SHARE))):
            return True
    return False
