"""In a search, screen all the examples of a traced program at once, as the one example of its batched jaxpr.

An evaluation costs Python's time for each step, and next to nothing for each number. So 256 examples together take
as long as three alone. JAX's vmap makes that jaxpr, and is itself under test, so the jaxpr is believed only if the
program's own steps bear it out in some examples. Nothing fails here: a sample of what does not pass is judged alone.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.rules import unlike_the_rules
from fuzzer.verdict.sampling import chosen_lanes
from fuzzer.verdict.screening import screen
from fuzzer.verdict.spread import SAMPLES
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.verdicts import LEFT_OUT, PASS
from strategies.formats import Array

FEWEST_TOGETHER, _AUDITED, _MOST_ALONE = 8, 3, 32


class _FirstEstimates(Tolerances):
    """Lower bounds. One failing example would otherwise have every estimate worked out for all."""

    def _with_levels(self, estimates: Iterator[Array], question: int) -> Iterator[Array]:
        return itertools.islice(super()._with_levels(estimates, question), 1 + SAMPLES)


def _screened(batch: Batch) -> bool:
    """Whether the passes were marked."""
    traced, count = batch.spec.traced, batch.count
    if not (traced and traced.together) or (spec := traced.together(batch.inputs)) is None:
        return False
    whole = Batch(spec, [x[None] for x in batch.inputs], [y[None] for y in batch.outputs], batch.effort)
    example, ends = Example.in_hardware(whole, 0), np.cumsum(spec.sizes)[:-1]

    def by_example(flat: Array) -> Array:
        return np.concatenate([part.reshape(count, -1) for part in np.split(np.ravel(flat), ends)], axis=1)

    values, doubt = by_example(example.values), by_example(example.doubt)
    for row in np.linspace(0, count - 1, _AUDITED).astype(int):
        alone = QuickEvaluation(batch.spec.reference, batch.inputs_of(row)).values
        room = thresholds.SOUND_SHARE * abs(alone) + thresholds.RULE_DOUBTS * doubt[row]
        if np.any(abs(values[row] - alone) > room) or (spec.order and example.written is None):
            return False
    screen(example, _FirstEstimates(example), perturbing=bool(np.isfinite(doubt).any()))
    is_plain = (whole.verdicts.ranks[0] == PASS) & ~unlike_the_rules(example)
    if spec.traced and spec.traced.unguarded:
        is_plain &= QuickEvaluation(spec.traced.unguarded, example.stored).values == example.values
    verdicts, passed = batch.verdicts, by_example(is_plain)
    for name in ("exact", "errors", "shares", "step_shares"):
        getattr(verdicts, name)[:] = by_example(getattr(whole.verdicts, name))
    verdicts.ranks[passed.all(1, keepdims=True) & (verdicts.ranks == LEFT_OUT)] = PASS
    return True


def left_to_judge_alone(batch: Batch, rows: Array) -> Array:
    """Marks the examples that plainly pass, and returns as many of the others as the effort allows."""
    most = batch.effort.most_lanes
    if most is None or len(rows) < FEWEST_TOGETHER or batch.spec.traced is None:
        return rows
    if batch.attempt(lambda: _screened(batch), batch.effort.case_seconds) is not True:
        batch.is_sampled = len(rows) > _MOST_ALONE
        return rows[:: -(-len(rows) // _MOST_ALONE)]
    left, batch.is_sampled = rows[(batch.verdicts.ranks[rows] == LEFT_OUT).any(1)], True
    return np.asarray(left) if len(left) <= most else np.asarray(left[chosen_lanes(batch, left, most)])
