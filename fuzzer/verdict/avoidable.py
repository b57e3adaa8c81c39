"""Fail a mixed-precision program whose error one line could avoid.

In 16 bits or fewer, question B's tolerance is so wide that it explains an error of a tenth, and a narrow dtype that was
chosen on purpose is no fault. But rotary angles or a variance in bfloat16 are. So a program is at fault if

1. its RMS error is several roundoffs of the dtype that the line with the largest share rounds to,
2. widening that line alone, with the same stored inputs and outputs, cuts the error several times over, and
3. rounding the inputs to that dtype costs several times less too, so the problem is not just ill-conditioned.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.graph.attribution import error_shares, grouped, norm, relative_error
from fuzzer.graph.graph import Graph
from fuzzer.graph.simulated import arithmetic_for, rounded_outputs, rounding_format
from fuzzer.graph.steps import Step
from fuzzer.model import Kind, Severity, Verdict
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import to_mp
from fuzzer.oracle.perturbation import Perturber
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.verdicts import Failure, Question
from strategies.formats import Array, format_of

_SHOWN = 6


@dataclass(frozen=True)
class Widening:
    """The `step` with the largest share of the error, and the RMS relative errors with its line as it is, and wide."""

    step: Step
    before: float
    after: float


def best_widening(graph: Graph, stored: Sequence[Array], exact: Sequence[Array]) -> Widening | None:
    """Of the line with the largest share. None if nothing rounds."""
    shares, before = error_shares(graph, stored, exact)
    lines = grouped(shares, lambda step: step.source)
    if not lines:
        return None
    source, (step, *_) = next(iter(lines.items()))
    widened = {each for each in graph.steps if each.source == source}
    return Widening(step, before, relative_error(rounded_outputs(graph, stored, widened), exact))


def _of_rounded_inputs(batch: Batch, graph: Graph, row: int, exact: Sequence[Array], roundoff: float) -> float:
    """The RMS relative error that comes of one rounding of each input, to its own dtype or to this roundoff."""
    stored, rng, errors = batch.inputs_of(row), np.random.default_rng(0), []
    reach = {k: max(roundoff, format_of(stored[k].dtype).unit_roundoff) for k in batch.moved}
    perturber = Perturber(QuickEvaluation(graph.reference(range(len(exact))), stored), reach)
    # A few numbers may all move little, by chance.
    for _ in range(1 if perturber.size > thresholds.TYPICAL_COUNT else _SHOWN):
        moved = perturber.moved(rng.choice((-1.0, 1.0), perturber.size), thresholds.TYPICAL_ROUNDING)
        errors.append(relative_error(graph.evaluate(arithmetic_for(graph), moved), exact))
    return max(errors)


def judge_avoidable_errors(batch: Batch) -> None:
    """Add a failure if the example with the largest RMS error has a line that is at fault."""
    spec, verdicts = batch.spec, batch.verdicts
    assert spec.traced and spec.traced.graph
    graph, ends = spec.traced.graph, np.cumsum(spec.sizes)[:-1]
    narrow = [fmt.unit_roundoff for fmt in graph.formats if fmt.bits < 32]
    if not narrow or [each.shape for each in graph.inputs] != [each.shape for each in spec.inputs]:
        return
    # An exempt element has no error to avoid, but one with no right digit has.
    errors = np.where((verdicts.ranks == Verdict.DOCUMENTED.rank) | spec.discrete, 0, verdicts.errors)

    def outputs(row: Array) -> list[Array]:
        return [y.reshape(each.shape) for y, each in zip(np.split(row, ends), spec.outputs, strict=True)]

    def error_of(row: int) -> float:
        pairs = zip(outputs(errors[row]), outputs(verdicts.exact[row]), strict=True)
        return float(np.sqrt(np.mean([(norm(e) / norm(y)) ** 2 for e, y in pairs if norm(y)] or [0])))

    row = max(range(batch.count), key=error_of)
    if (error := error_of(row)) < thresholds.AVOIDABLE_ROUNDOFFS * min(narrow):
        return
    exact = outputs(verdicts.exact[row].astype(batch.got.dtype))
    widening = best_widening(graph, batch.inputs_of(row), exact)
    if widening is None or (fmt := rounding_format(widening.step)) is None or fmt.bits >= 32:
        return
    # A compiler may keep more bits than the simulation, and then there is less to gain.
    error = min(error, widening.before)
    if error < max(thresholds.AVOIDABLE_ROUNDOFFS * fmt.unit_roundoff, thresholds.AVOIDABLE_GAIN * widening.after):
        return
    least = max(widening.after, _of_rounded_inputs(batch, graph, row, exact, fmt.unit_roundoff), fmt.unit_roundoff)
    if error >= thresholds.AVOIDABLE_GAIN * least:
        _fail(batch, row, np.where(np.isfinite(errors[row]), errors[row], 0), error, least, widening)


def _fail(batch: Batch, row: int, errors: Array, error: float, least: float, widening: Widening) -> None:
    """The worst elements of one output are the evidence. Their tolerance lies between the two errors."""
    spec, verdicts, gain = batch.spec, batch.verdicts, error / least
    own = np.flatnonzero(spec.output_of == spec.output_of[np.argmax(errors)])
    worst = [int(i) for i in own[np.argsort(-errors[own])[:_SHOWN]] if errors[i]]
    tolerance = float(errors[worst].min() / np.sqrt(gain))
    verdicts.mark((row, own[errors[own] > errors[worst[0]] / gain]), Verdict.FAIL)
    verdicts.failures.append(
        Failure(
            tuple((row, i) for i in worst),
            Kind.INACCURATE,
            Severity.HIGH if error > thresholds.NO_DIGIT else Severity.MEDIUM,
            f"the RMS error is {error:.2g} of the result, and {widening.after:.2g} if one line is widened",
            tuple(to_mp(verdicts.exact[row, i].astype(batch.got.dtype).item()) for i in worst),
            (tolerance,) * len(worst),
            gain,
            thresholds.AVOIDABLE_GAIN,
            Question.AVOIDABLE,
            is_typical=True,
        )
    )
