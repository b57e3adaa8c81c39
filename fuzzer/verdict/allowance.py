"""What the order of summation, and the rounding of a function's literals, may add to the tolerance."""

from collections.abc import Callable

import numpy as np

from fuzzer.verdict.problem import Problem
from strategies.formats import Array

# Takes the size of the noise in sums and in literals, and gives its effect on each result.
Effect = Callable[[float, float], Array]


def allowance(problem: Problem, effect: Effect, scale: Array) -> Array:
    """`scale` is |exact| + sensitivity, or a lower bound on it.

    An op's definition is a stable formula, and a derivative may lose what its terms do. A user's formula may go on to
    magnify the error of its sums, as a one-pass variance does, and that must not excuse it. So it gets no more than
    if its inputs had been summed, unless its value is identically zero.
    """
    literals = effect(0, problem.literal_roundoff) if problem.literal_roundoff else 0
    sums = effect(problem.sum_roundoff, 0)
    if problem.traced is not None and not problem.order:
        scale = scale + literals / (problem.literal_roundoff or 1)
        vanishes = scale * problem.sum_roundoff <= sums * 2.0**-44
        sums = np.where(vanishes, sums, np.minimum(sums, problem.summed_terms * problem.sum_roundoff * scale))
    return np.asarray(sums + literals)
