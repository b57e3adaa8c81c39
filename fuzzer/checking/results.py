"""From the judge's verdicts on elements to the results that people and programs read.

The judge knows an element by its example and its column, and a user by its output and its index there. This module
translates between the two, and condenses the arrays of verdicts to a `Result`: the gravest verdict, the counts, and for
a failure the evidence from which a snippet can test it again. For a search it also notes the near misses, the examples
that came closest to failing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.checking.specifications import SplitSpecification
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Evidence, Result, Verdict
from fuzzer.model.digits import element_text
from fuzzer.oracle.numbers import as_text
from fuzzer.verdict import thresholds
from fuzzer.verdict.regions import region_of
from fuzzer.verdict.verdicts import LEFT_OUT, PASS, Failure, Question, Verdicts
from strategies.formats import Array

_MOST_NEAR_MISSES = 8
_WHOLE = slice(None)


class Reporter:
    """Words the verdicts on one case's outputs."""

    def __init__(
        self, case: Case, outputs: Sequence[Array], split_spec: SplitSpecification, verdicts: Verdicts
    ) -> None:
        self._case, self._outputs, self._split_spec, self._verdicts = case, outputs, split_spec, verdicts
        self._spec = split_spec.spec

    def results(self, *, in_detail: bool) -> list[Result]:
        """One failure for each region of the inputs that has any, worst first; or else the case's one result.

        `in_detail` adds the digits and the leaves to the first, which a search has no use for.
        """
        verdicts, outputs = self._verdicts, self._outputs
        whole = self._summary(_WHOLE)
        whole = replace(whole, got=outputs[0] if len(outputs) == 1 else tuple(outputs), **self._near_misses())
        failures = self._one_for_each_region(verdicts.failures)
        results = [self._with_failure(whole, failure) for failure in failures] or [whole]
        if in_detail:
            leaves = {str(number): self._of_leaf(number) for number in range(len(self._spec.leaves))}
            digits = min((leaf.digits for leaf in leaves.values() if leaf.digits is not None), default=None)
            results[0] = replace(results[0], digits=digits, leaves=leaves)
        return results

    def _one_for_each_region(self, failures: Sequence[Failure]) -> list[Failure]:
        stacked = self._split_spec.stacked_inputs(self._case.inputs) if len(failures) > 1 else []
        chosen: dict[object, Failure] = {}
        for failure in failures:
            example = self._verdicts.examples[failure.places[0][0]]
            region = stacked and region_of(self._case.program, [x[example, ...] for x in stacked])
            chosen.setdefault((str(region), failure.kind), failure)
        return list(chosen.values())

    def _of_leaf(self, number: int) -> Result:
        leaf = self._spec.leaves[number]
        result = replace(self._summary(leaf), digits=self._digits(leaf))
        own = (failure for failure in self._verdicts.failures if self._spec.leaf_of[failure.places[0][1]] == number)
        failure = next(own, None) or (self._verdicts.failures[0] if result.failed else None)
        return self._with_failure(result, failure) if failure else result

    def _summary(self, leaf: Array | slice) -> Result:
        """The gravest verdict on these elements, with its reason, and their counts."""
        verdicts, spec = self._verdicts, self._spec
        ranks = verdicts.ranks[:, leaf]
        tally = np.bincount(ranks.ravel() - LEFT_OUT, minlength=len(Verdict) + 1).tolist()
        left_out, counts = tally[0] + tally[1 + Verdict.UNCHECKED.rank], dict(zip(Verdict, tally[1:], strict=True))
        counts[Verdict.UNCHECKED] = left_out
        counts[Verdict.PASS] += verdicts.sieved
        passed, size = int(np.count_nonzero((ranks == PASS).all(1))) + verdicts.sieved, ranks.size + verdicts.sieved
        counts = {verdict: count for verdict, count in counts.items() if count}
        result = Result(Verdict.PASS, counts=counts, values=size - left_out, left_out=left_out, passed=passed)
        unjudged = ((ranks == LEFT_OUT) | (ranks == Verdict.UNCHECKED.rank)).any(1).sum() if left_out else 0
        result = replace(result, examples=len(ranks) + verdicts.sieved - int(unjudged))
        gravest = int(ranks.max(initial=LEFT_OUT if ranks.size and not verdicts.sieved else PASS))
        if gravest == LEFT_OUT:
            reason = (
                "it was left for later, after a failure elsewhere"
                if verdicts.failures
                else "its failure is marginal, which `check` reports and a search does not"
            )
            return replace(result, verdict=Verdict.UNCHECKED, reason=reason)
        if gravest == PASS:
            limit = spec.step_limits[spec.coarsest.bits]
            ratio = float(np.max(verdicts.shares[:, leaf], where=ranks == PASS, initial=0)) * limit
            reason = "; ".join(filter(None, ("inside the bound", verdicts.caveat)))
            return replace(result, reason=reason, ratio=min(ratio, limit), threshold=limit)
        example, element = divmod(int(np.argmax(ranks == gravest)), ranks.shape[1])
        element = int(np.arange(len(spec.leaf_of))[leaf][element])
        reason = verdicts.reason_at(example, element)
        if Verdict.PASS in counts:
            reason += f" ({counts[Verdict.PASS]} of the {size} elements pass)"
        return replace(
            result, verdict=list(Verdict)[gravest], reason=reason, example=self._example_of(example, element)
        )

    def _digits(self, leaf: Array) -> float | None:
        """The right decimal digits of the worst element, relative to its own size or, if larger, its leaf's RMS."""
        verdicts = self._verdicts
        errors, sizes = verdicts.errors[:, leaf], abs(verdicts.exact[:, leaf])
        is_known = ~np.isnan(errors) & ~np.isnan(sizes) & self._spec.compared[leaf]
        if not is_known.any():
            return None
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        with np.errstate(all="ignore"):
            largest = sizes[is_known].max() or 1.0
            rms = largest * np.sqrt(np.mean((sizes[is_known] / largest) ** 2))
            # An exact zero that passes has kept only the rounding of the terms that cancel.
            is_wrong = (
                is_known
                & (errors > 0)
                & ~((verdicts.ranks[:, leaf] == PASS) & (np.maximum(sizes, rms) < self._spec.format.smallest_normal))
            )
            worst = np.max(errors / np.maximum(sizes, rms), where=is_wrong, initial=0)
        fmt = self._spec.formats[self._spec.output_of[leaf[0]]] or self._spec.format
        return round(max(0.0, -math.log10(max(min(worst, 1), fmt.unit_roundoff))), 2)

    def _near_misses(self) -> dict[str, Any]:
        """The examples that came nearest to a clear failure. A pass by nearby inputs is near a pole instead."""
        verdicts = self._verdicts
        if not np.any(verdicts.shares > thresholds.TYPICAL_SHARE):
            return {}
        is_near = (verdicts.ranks <= PASS) & np.isfinite(verdicts.shares) & (verdicts.shares != 1)
        shares = np.where(is_near, verdicts.shares, 0).max(1)
        near = np.flatnonzero(shares > thresholds.TYPICAL_SHARE)
        near = near[np.argsort(-shares[near], kind="stable")[:_MOST_NEAR_MISSES]]
        if not len(near) or self._split_spec.split is not staged(self._case.program).meaning.split:
            return {}
        bits = self._spec.coarsest.bits
        clear = thresholds.INPUT_LIMIT[bits] / self._spec.step_limits[bits]
        return {"near_misses": tuple(verdicts.examples[near].tolist()), "nearness": float(shares[near[0]]) / clear}

    def _place_of(self, row: int, element: int) -> tuple[int, int]:
        return self._split_spec.place_of(int(self._verdicts.examples[row]), element)

    def _example_of(self, row: int, element: int) -> int:
        """The number of the example that holds an element, in the case's own split. The judge may have joined them."""
        own = staged(self._case.program).meaning.split
        if own.count == self._split_spec.split.count:
            return int(self._verdicts.examples[row])
        output, index = self._place_of(row, element)
        return int(np.argwhere(own.outputs[output].index == index)[0][0])

    def _evidence(self, failure: Failure) -> Evidence:
        if failure.residual:
            name, value = failure.residual
            return Evidence("residual", (f"{value:.3g}",), (), failure.tolerance, 0, (failure.places[0][0],), name=name)
        outputs, indices = zip(*(self._place_of(*place) for place in failure.places), strict=True)
        got = tuple(element_text(self._outputs[outputs[0]].flat[index]) for index in indices)
        name = "" if failure.question is Question.INPUTS else str(failure.question)
        exact = tuple(map(as_text, failure.exact))
        return Evidence(
            failure.check, got, exact, failure.tolerance, outputs[0], indices, failure.weights, name, failure.condition
        )

    def _with_failure(self, result: Result, failure: Failure) -> Result:
        evidence = self._evidence(failure)
        return replace(
            result,
            verdict=Verdict.FAIL,
            reason=failure.reason.replace("{got}", evidence.got[0]),
            kind=failure.kind,
            severity=failure.severity,
            blame="backend" if self._case.program.target.is_jaxs else None,
            ratio=failure.ratio,
            threshold=failure.threshold or thresholds.INPUT_LIMIT[self._spec.coarsest.bits],
            example=None if failure.is_typical else self._example_of(*failure.places[0]),
            evidence=evidence,
        )
