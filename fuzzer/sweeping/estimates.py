"""What float64 says of a block. It passes lanes through the screen alone, and otherwise only points mpmath to them."""

from collections.abc import Sequence

import numpy as np

from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.references import Reference
from fuzzer.sweeping.lanes import in_lanes, lanewise_primal
from fuzzer.verdict.problem import Problem
from fuzzer.verdict.screen import Screen
from strategies.formats import Array, widen

# Lanes are taken in pieces that stay in the processor's cache.
_PIECE = 16384
_EXPONENT_BITS = np.uint64(0x7FF << 52)


def errors_of(problem: Problem, got: Array, exact: Array) -> Array:
    """As the judge counts them: an overflow is right for any value from the largest float upward."""
    fmt, errors = problem.format, abs(got - exact)
    if np.isfinite(errors).all():
        return np.asarray(errors)
    overflowed = (got == np.sign(exact) * np.inf) if fmt.has_infinity else (np.isnan(got) & ~np.isnan(exact))
    errors = np.where(overflowed, np.maximum(fmt.max - abs(exact), 0), errors)
    errors[np.isnan(errors)] = np.inf
    errors[(got == exact) | (np.isnan(got) & np.isnan(exact))] = 0
    return errors


def spacing_at(problem: Problem, exact: Array) -> Array:
    """One ulp: the gap between the two floats around the exact value. For integers it is 1."""
    if problem.discrete[0]:
        return np.ones_like(exact)
    fmt = problem.format
    sizes = np.fmin(np.maximum(abs(exact), fmt.smallest_normal), fmt.max)
    return np.asarray((sizes.view(np.uint64) & _EXPONENT_BITS).view(np.float64) * (2 * fmt.unit_roundoff))


class Estimates:
    """One entry for each lane. `doubt` is how far a derivative by differences may be off.

    `ulps` and `ratios` leave that doubt out, so that noise is not taken for a maximum. `units` make a ratio of 1.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem = in_lanes(problem)
        self._differenced = bool(problem.order and not problem.is_swept)
        self.got, count = problem.got[:, 0], len(problem.got)
        screen = Screen(problem, np.arange(count))
        self.passed: Array = screen.ratios[:, 0] < np.inf
        self.values, self.doubt = screen.values[:, 0], np.zeros(count)
        self.ulps, self.ratios, self.units = np.zeros((3, count))
        self._relative = np.ones(count, bool)
        for start in range(0, count, _PIECE):
            self._measure(slice(start, start + _PIECE))

    def _inputs(self, lanes: slice | Array) -> list[Array]:
        return [widen(x[lanes]) for x in self._problem.stacked]

    def _run(self, core: Reference, m: Float64, inputs: Sequence[Array]) -> Array:
        try:
            return np.asarray(np.real(core(m, inputs)[0]), np.float64)
        except (OracleGaveUp, TypeError):
            return np.full(len(inputs[0]), np.nan)

    def _at(self, inputs: Sequence[Array], relative: Array) -> Array:
        core = self._problem.split.core
        if relative.all() or not relative.any():
            return self._run(core, Float64(core.order - core.swept_orders, relative=bool(relative[0])), inputs)
        values = np.empty(len(relative))
        for part in (relative, ~relative):
            values[part] = self._at([x[part] for x in inputs], relative[part])
        return values

    def _differences(self, inputs: Sequence[Array], got: Array, *, relative: bool) -> tuple[Array, Array]:
        core, x, program = self._problem.split.core, inputs[0], self._problem.case.program
        order = core.order - core.swept_orders
        m = Float64(order, relative=relative)
        fine, coarse = (self._run(core, each, inputs) for each in (m, Float64(order + 1, relative=relative)))
        step = m.step(x, np.ones(1), per_lane=True)
        primal = self._run(lanewise_primal(program), m, inputs[: len(program.operands)])
        # The longer step truncates 64 times as much or more; and rounding of the primal is divided by the step.
        doubt = abs(fine - coarse) / 16 + 2.0**-52 * abs(primal) / step**order
        # Past float64's own range, differences are inf - inf. That is as much as it can say for an infinite slope.
        fine = np.where(np.isinf(got) & np.isinf(primal) & np.isnan(fine), got, fine)
        return fine, np.where(np.isnan(doubt) | (step < 2.0**-48 * abs(x)), np.inf, doubt)

    def _measure(self, lanes: slice) -> None:
        problem, inputs = self._problem, self._inputs(lanes)
        if self._differenced:
            (first, its_doubt), (second, other) = (
                self._differences(inputs, self.got[lanes], relative=each) for each in (True, False)
            )
            relative = self._relative[lanes] = its_doubt <= other
            self.values[lanes], self.doubt[lanes] = np.where(relative, first, second), np.minimum(its_doubt, other)
        values = self.values[lanes]
        errors = errors_of(problem, self.got[lanes], values)
        if self._differenced:
            errors = np.fmax(errors - self.doubt[lanes], 0)
        if not self._differenced and not errors.any():
            return
        sizes = abs(values)
        if not problem.is_exact:
            step = 2.0**-12 if self._differenced else 2.0**-30
            for index in problem.movable:
                slopes = abs(self._moved(inputs, index, 1 - step, lanes) - values) / step
                sizes += np.where(slopes < np.inf, slopes, 0)
        self.units[lanes] = np.where(sizes < np.inf, sizes, 0) * problem.roundoff + problem.floor
        self.ulps[lanes], self.ratios[lanes] = errors / spacing_at(problem, values), errors / self.units[lanes]

    def _moved(self, inputs: Sequence[Array], index: int, factor: float, lanes: slice | Array) -> Array:
        return self._at([x * factor if k == index else x for k, x in enumerate(inputs)], self._relative[lanes])

    def describe(self, lanes: Array) -> tuple[Array, Array, Array]:
        """Each lane's excess, whether float64 is informed, and a number that lanes share if they look alike."""
        excess, informed, looks = np.empty(len(lanes)), np.empty(len(lanes), bool), np.empty(len(lanes), np.int16)
        for start in range(0, len(lanes), _PIECE):
            part, own = slice(start, start + _PIECE), lanes[start : start + _PIECE]
            excess[part], informed[part] = self._excess(own), self._is_informed(own)
            look = informed[part] * (np.int16(1) + (excess[part] > 1))
            for values in (widen(self._problem.stacked[0][own]), self.got[own], self.values[own]):
                sizes = abs(values)
                for test in (sizes > 0, sizes < self._problem.floor, sizes < np.inf, values < 0):
                    look += look + test
            looks[part] = look
        return excess, informed, looks

    def _excess(self, lanes: Array) -> Array:
        """Past 1, the judge should fail a lane: its distance from what nearby inputs give, in tolerances."""
        problem = self._problem
        if problem.is_exact or problem.discrete[0]:
            return np.where(self.ulps[lanes] > 0, np.inf, 0)
        excess = self.ratios[lanes] / problem.threshold
        if len(over := np.flatnonzero((excess > 1) & (excess < np.inf))):
            far, amount = lanes[over], problem.threshold * problem.roundoff
            inputs, got = self._inputs(far), self.got[far]
            around = [self.values[far], *(self._moved(inputs, 0, 1 + move, far) for move in (amount, -amount))]
            distance = np.fmax(np.fmin.reduce(around) - got, got - np.fmax.reduce(around))
            excess[over] = np.fmin(excess[over], np.maximum(distance, 0) / (problem.threshold * self.units[far]))
        return np.asarray(excess)

    def _is_informed(self, lanes: Array) -> Array:
        """Whether float64 can tell a right result from a wrong one here, or else gives the very same one."""
        if not self._differenced:
            return np.ones(len(lanes), bool)
        got, values = self.got[lanes], self.values[lanes]
        is_sharp = self.doubt[lanes] < self._problem.threshold * self.units[lanes] / 16
        return np.asarray(is_sharp | (got == values) | (np.isnan(got) & np.isnan(values)))

    def correct(self, lane: int, exact: float, ratio: float) -> None:
        """Take mpmath's word for one lane."""
        values = np.array([exact])
        errors = errors_of(self._problem, self.got[[lane]], values)
        self.ulps[lane], self.ratios[lane] = (errors / spacing_at(self._problem, values))[0], ratio
