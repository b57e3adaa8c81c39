"""Measure the error and its bound along a trail through a finding. Every point's verdict is the judge's."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.checking.specifications import SplitSpecification, trusts_its_rules
from fuzzer.model import Case, Evidence, Kind, Reproducer, Result, Verdict
from fuzzer.oracle.arithmetic import Precise
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS
from fuzzer.oracle.numbers import OracleGaveUp, mp
from fuzzer.reports.plots.neighbours import Trail, trail_through
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Point, Profile
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.element_error import element_error
from fuzzer.verdict.residuals import measured
from fuzzer.verdict.verdicts import Effort, Question

_EFFORT = Effort(example_seconds=2, case_seconds=3, most_lanes=8)
_HALVINGS = 5
# After each of these halvings, so many more steps close in on the edges of the failure.
_REFINEMENTS = {3: 2, 5: 5}
_FEWEST_POINTS, _POINTS_FOR_AN_OUTLINE = 4, 10
# However little time is given, each of those two gets this long.
_SECONDS_FOR_THE_FEWEST, _SECONDS_FOR_AN_OUTLINE = 3.0, 1.0
# Past this many inputs, one element's own bound costs too much, and the judge's ratio is shown in its place.
_MOST_INPUTS_FOR_A_BOUND = 128
_LEAST_SPREAD_OF_CONDITION = 30


@dataclass(frozen=True)
class _Reading:
    """Absolute, or in the unit of `measure`. `size` is what a relative error is relative to."""

    measure: str
    error: float | None = None
    bound: float | None = None
    size: float = 1.0
    condition: float | None = None


_ELEMENT, _RESIDUAL, _RATIO = "error", "residual", "error / bound"


def _place(split_spec: SplitSpecification, evidence: Evidence) -> tuple[int, int]:
    """The example and the element of its row that the evidence is about."""
    if evidence.check == "residual":
        return evidence.indices[0], 0
    index = split_spec.split.outputs[evidence.output].index.reshape(split_spec.split.count, -1)
    example, element = np.argwhere(index == evidence.indices[0])[0].tolist()
    return example, element + sum(split_spec.spec.sizes[: evidence.output])


def _element_reading(batch: Batch, place: tuple[int, int], evidence: Evidence, failed: bool) -> _Reading:
    reading, got = element_error(batch, *place), batch.got[place]
    if not (
        mp.isfinite(reading.exact) and abs(reading.exact) <= batch.spec.format.max and (failed or np.isfinite(got))
    ):
        return _Reading(_ELEMENT, math.inf if failed else None)
    # The bound of the question that the finding fails.
    bound = reading.steps if evidence.name == Question.STEPS or not batch.spec.asks_inputs else reading.inputs
    return _Reading(_ELEMENT, reading.error if np.isfinite(got) else math.inf, bound, reading.size, reading.condition)


def _residual_reading(batch: Batch, evidence: Evidence) -> _Reading:
    spec, example = batch.spec, evidence.indices[0]
    residual = next(each for each in spec.op.residuals if each.measure.__name__ == evidence.name)
    error = float(measured(spec, residual, [*batch.inputs_of(example), *batch.outputs_of(example)], Precise().load))
    return _Reading(_RESIDUAL, None if math.isnan(error) else error, residual.threshold * spec.coarsest.unit_roundoff)


def _judges_bound(result: Result, check: str) -> float | None:
    """The tolerance that a failure's own text gives, if it is about one number and of this kind of check."""
    evidence = result.evidence
    return evidence.tolerance[0] if evidence and evidence.check == check and len(evidence.tolerance) == 1 else None


class _Measurer:
    def __init__(self, checker: Checker, reproducer: Reproducer, evidence: Evidence) -> None:
        self._checker, self._evidence = checker, evidence
        self._is_one_element = evidence.check == "elements" and len(evidence.indices) == 1
        self.measure = _RATIO
        if evidence.check == "residual":
            self.measure = _RESIDUAL
        elif self._is_one_element and reproducer.case.size <= _MOST_INPUTS_FOR_A_BOUND:
            self.measure = _RATIO if trusts_its_rules(reproducer.case) else _ELEMENT

    def judged(self, case: Case) -> tuple[Result, _Reading]:
        result = self._checker.check(case, _EFFORT)
        if result.got is None:
            return result, _Reading(self.measure)
        if self.measure == _RATIO:
            return result, self._ratio_reading(result)
        reading, bound = self._reading(case, result), _judges_bound(result, self._evidence.check)
        # Before it fails an element, the judge widens the linear tolerance by what nearby inputs really give.
        return result, reading if bound is None or reading.bound is None else replace(reading, bound=bound)

    def _reading(self, case: Case, result: Result) -> _Reading:
        # Another element than the finding's may be the one that fails here.
        own = result.evidence if result.evidence and result.evidence.check == self._evidence.check else self._evidence
        with (
            suppress(OracleGaveUp, TimeoutError, ZeroDivisionError),
            time_limit(_EFFORT.example_seconds),
            mp.workprec(WORKING_BITS),
            np.errstate(all="ignore"),
        ):
            split_spec = self._checker.split_specification(case)
            batch = split_spec.batch(case.inputs, result.outputs, _EFFORT)
            if self.measure == _RESIDUAL:
                return _residual_reading(batch, own)
            return _element_reading(batch, _place(split_spec, own), self._evidence, result.kind is Kind.NONFINITE)
        return _Reading(self.measure)

    def _ratio_reading(self, result: Result) -> _Reading:
        # The ratio of a pass is that of its worst element, which cannot stand beside a failure's RMS error.
        comparable = result.failed or (result.verdict is Verdict.PASS and self._is_one_element)
        if comparable and result.ratio is not None and result.threshold:
            return _Reading(_RATIO, result.ratio / result.threshold, 1.0)
        return _Reading(_RATIO)


def _positions(trail: Trail, failed: dict[float, bool]) -> Iterator[float]:
    """Coarse to fine, so that any first few span the trail. `failed` is kept up to date by the caller."""
    start, length = math.log(trail.low), math.log(trail.high) - math.log(trail.low)
    yield from (trail.low, trail.high)
    for halving in range(1, _HALVINGS + 1):
        yield from (math.exp(start + length * odd / 2**halving) for odd in range(1, 2**halving, 2))
        for _ in range(0 if trail.is_random else _REFINEMENTS.get(halving, 0)):
            edges = [(a, b) for a, b in pairwise(sorted(failed)) if failed[a] != failed[b] and a > 0 and b < math.inf]
            below, above = [e for e in edges if e[1] <= trail.stored], [e for e in edges if e[0] >= trail.stored]
            yield from (math.sqrt(a) * math.sqrt(b) for a, b in below[-1:] + above[:1])


def _profile(trail: Trail, readings: dict[float, tuple[Result, _Reading]], method: str) -> Profile:
    own = readings[trail.stored][1]
    is_relative = own.measure == _ELEMENT and own.size > 0
    conditions = [each.condition for _, each in readings.values() if each.condition]
    by_condition = (
        trail.is_random and bool(own.condition) and max(conditions) > _LEAST_SPREAD_OF_CONDITION * min(conditions)
    )
    points = []
    for position, (result, reading) in readings.items():
        point = Point(position, result.verdict, reading.error, reading.bound, stored=position == trail.stored)
        if is_relative and reading.size:
            error, bound = (value and value / reading.size for value in (reading.error, reading.bound))
            point = replace(point, error=error, bound=bound)
        elif is_relative:
            point = replace(point, error=math.inf if result.failed else None, bound=None)
        if not by_condition or reading.condition:
            points.append(replace(point, x=reading.condition or 0.0) if by_condition else point)
    y_label = own.measure if own.measure != _ELEMENT else RELATIVE_ERROR if is_relative else "absolute error"
    ordered = tuple(sorted(points, key=lambda point: point.x))
    return Profile("condition number" if by_condition else trail.label, y_label, ordered, trail.negative, method)


def _least_seconds(points: int) -> float:
    if points < _FEWEST_POINTS:
        return _SECONDS_FOR_THE_FEWEST
    return _SECONDS_FOR_AN_OUTLINE if points < _POINTS_FOR_AN_OUTLINE else 0


def measure(checker: Checker, reproducer: Reproducer, seconds: float) -> Profile | str:
    """The profile, or why there is none. An outline comes first, and finer steps until `seconds` are up."""
    case, evidence = reproducer.case, reproducer.evidence
    assert evidence is not None
    here, measurer = checker.environment(case), _Measurer(checker, reproducer, evidence)
    result, reading = measurer.judged(case)
    if result.got is None or result.verdict is Verdict.UNCHECKED or result.kind is Kind.WRONG_TYPE:
        return f"its own input could not be measured again: {result.reason}"
    is_over = reading.error is not None and reading.error > (reading.bound or 0)
    if measurer.measure != _RATIO and result.failed and not is_over:
        # The judge holds it to another bound than this one, as it does an exact op.
        measurer.measure = _RATIO
        result, reading = measurer.judged(case)
    trail = trail_through(case, result.example or 0)
    if trail is None or not trail.low < trail.high:
        return "it has no finite, continuous operand to vary"
    readings, failed, seen = {trail.stored: (result, reading)}, {trail.stored: result.failed}, {case.key}
    allowed = _judges_bound(result, evidence.check) if measurer.measure == _RATIO else reading.bound
    start, ending, cut_after = time.monotonic(), "", None
    for position in _positions(trail, failed):
        if time.monotonic() - start > max(seconds, _least_seconds(len(readings))):
            ending, cut_after = " Time ran out before the finer steps.", seconds
            break
        near = trail.case_at(position)
        if near.key not in seen and not math.isclose(position, trail.stored):
            seen.add(near.key)
            result, reading = measurer.judged(near)
            readings[position], failed[position] = (result, reading), result.failed
            if result.kind in (Kind.HANG, Kind.CRASH):
                # Each would cost seconds, and they come in whole regions.
                ending = f" Measuring stopped at a {result.kind}, at {position:.3g}."
                break
    if len(readings) < _FEWEST_POINTS:
        return f"too few inputs near it could be measured.{ending}".removesuffix(".")
    profile = _profile(trail, readings, f"Measured on JAX {here.jax} ({here.backend}) by {trail.method}.{ending}")
    return replace(profile, allowed=allowed, cut_after=cut_after, environment=here)
