"""The one judge. `run`, `check`, `replay`, `sweep` and `accuracy` all come here.

Each output element is asked two questions, each with a tolerance of its own (see `tolerances`):

    A. Does rounding the program as written explain the error?   If not: a wrong rule, kernel or compiler.
    B. Do the problem's own inputs explain it?                   If not: an unstable formula.

The work goes from cheap to costly, and each stage sees only what the earlier ones left:

1. In a search, the `sieve` takes plainly right lanes out of a long row. Examples with no right answer are set aside.
2. `screening` passes what is clearly right in hardware floats, and `rules` tests derivative rules there.
3. `elements` takes the rest to mpmath, tries nearby inputs, applies the table of `exemptions`, and confirms failures.
4. `residuals` judges solves and factorisations as a whole, and `typical` the RMS error of each leaf.
5. A function with guards such as `finfo.eps` is judged again without them.
6. In a function with narrow dtypes, `avoidable` looks for one line whose rounding makes most of a large error.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzer.model import Severity, Verdict
from fuzzer.ops.record import Bound
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS, QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp, mp
from fuzzer.oracle.references import Reference
from fuzzer.verdict import thresholds
from fuzzer.verdict.avoidable import judge_avoidable_errors
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.conditioning import clearly_regular, is_singular
from fuzzer.verdict.elements import decide_in_hardware, decide_in_mpmath, passes_at_once, pending
from fuzzer.verdict.example import Example
from fuzzer.verdict.exemptions import EXEMPTIONS
from fuzzer.verdict.regions import region_of
from fuzzer.verdict.residuals import judge_residuals
from fuzzer.verdict.rules import wrong_rules
from fuzzer.verdict.sampling import chosen_lanes
from fuzzer.verdict.screening import screen, screen_lanes, withdraw_without_digits
from fuzzer.verdict.sieve import doubtful_lanes
from fuzzer.verdict.specification import Specification
from fuzzer.verdict.together import left_to_judge_alone
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.typical import judge_typical_errors
from fuzzer.verdict.verdicts import FAIL, LEFT_OUT, PASS, Effort, Failure, Question, Verdicts
from strategies.formats import Array, is_float

# A thorough judge takes a case with so few numbers to mpmath whole.
_ALL_IN_MPMATH = 256
_AUDITED_LANES = 2
# Fewer examples of an op on arrays are screened one by one.
_FEWEST_LANES = 16
# Past so many lanes for mpmath, a sample goes first: it may show a failure, or vouch for zeros that all agree on.
_MANY_LANES, _SAMPLE = 2048, 256
# Marginal failures do not speak for their region, but so many of them do.
_MOST_MARGINAL = 16
_NOT_FOLLOWED = "its derivative's own jaxpr could not be followed, so only question B was asked"


def judge(
    spec: Specification, inputs: Sequence[Array], outputs: Sequence[Array], effort: Effort, only: Array | None = None
) -> Verdicts:
    """A verdict for each element of `outputs`, or `only` for those of some examples.

    Each array has one example after another along its first axis.
    """
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
        batch = _sieved(spec, inputs, outputs, effort)
        rows = _well_posed(batch) if only is None else np.intersect1d(_well_posed(batch), only)
        rows = _regular(batch, rows) if spec.op.condition and len(rows) else rows
        duplicates = _Duplicates(batch)
        if _has_lanes(batch):
            _judge_lanes(batch, rows, duplicates)
        else:
            _judge_examples(batch, rows := left_to_judge_alone(batch, duplicates.one_of_each(rows)))
        if spec.is_whole_op and (spec.op.residuals or not spec.compared.all()):
            judge_residuals(batch, duplicates.without_copies(rows))
        duplicates.share_verdicts()
        _judge_leaves(batch)
        if spec.traced and spec.traced.unguarded:
            _judge_without_guards(batch, outputs, rows if batch.is_sampled else np.arange(batch.count))
        has_failed = any(failure.severity is not Severity.LOW for failure in batch.verdicts.failures)
        if effort.thorough and spec.traced and spec.traced.graph and spec.asks_inputs and not has_failed:
            batch.attempt(partial(judge_avoidable_errors, batch))
    batch.verdicts.failures.sort(key=lambda failure: failure.gravity, reverse=True)
    return batch.verdicts


def _sieved(spec: Specification, inputs: Sequence[Array], outputs: Sequence[Array], effort: Effort) -> Batch:
    """A search has no use for the errors of lanes that plainly pass, so its batch leaves those out."""
    lanes, start = None, time.process_time()
    if effort.leaves_marginal:
        with suppress(OracleGaveUp, TimeoutError), time_limit(effort.case_seconds / 2):
            lanes = doubtful_lanes(spec, inputs, outputs)
    if lanes is None:
        batch = Batch(spec, inputs, outputs, effort)
    else:
        batch = Batch(spec, [x[lanes] for x in inputs], [y[lanes] for y in outputs], effort)
        batch.verdicts.examples, batch.verdicts.sieved = lanes, len(outputs[0]) - len(lanes)
    batch.deadline = start + effort.case_seconds
    return batch


class _Duplicates:
    """Of examples that are equal bit for bit, one is judged, and the rest take its verdicts at the end."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._pairs: list[tuple[Array, Array]] = []

    def one_of_each(self, rows: Array) -> Array:
        if len(rows) < 2:
            return rows
        first, sets = self._batch.distinct(rows)
        self._pairs.append((rows, rows[first][sets]))
        return np.sort(rows[first])

    def without_copies(self, rows: Array) -> Array:
        for copies, originals in self._pairs:
            rows = np.setdiff1d(rows, copies[copies != originals], assume_unique=True)
        return rows

    def share_verdicts(self) -> None:
        for rows, originals in self._pairs:
            self._batch.verdicts.copy_rows(rows, originals)


def _well_posed(batch: Batch) -> Array:
    """Marks the examples that have no right answer whatever JAX gave, and returns the others."""
    spec, is_open = batch.spec, np.ones(batch.count, bool)

    def set_aside(rows: Array | int, name: str) -> None:
        is_open[rows] = False
        batch.verdicts.mark(rows, Verdict.ILL_POSED, EXEMPTIONS[name].reason)

    # An array's derivative can exist beside a NaN or a masked inf. JAX promises nothing for complex infinities.
    needs_finite = spec.op.bound is Bound.NORMWISE or (spec.order and spec.op.is_elementwise)
    for x in (x for x in batch.inputs if x.size and is_float(x.dtype)):
        if needs_finite or (x.dtype.kind == "c" and spec.reference.lanewise and not spec.is_exact):
            set_aside(np.flatnonzero(~np.isfinite(x.reshape(batch.count, -1)).all(1)), "non-finite input")
    if (undefined := spec.particulars.undefined) is not None and undefined.any():
        batch.verdicts.mark((0, undefined), Verdict.ILL_POSED, EXEMPTIONS["undefined step"].reason)
        is_open &= not undefined.all()
    return np.flatnonzero(is_open)


def _regular(batch: Batch, rows: Array) -> Array:
    """Marks the examples whose matrices are singular, and returns those that are known not to be."""
    clear = batch.attempt(partial(clearly_regular, batch, rows), batch.effort.case_seconds)
    is_regular = np.zeros(len(rows), bool) if isinstance(clear, str) else clear
    for place in np.flatnonzero(~is_regular)[: _most_for_mpmath(batch)].tolist():
        if isinstance(found := batch.attempt(partial(is_singular, batch, rows[place])), str):
            batch.verdicts.mark(rows[place], Verdict.UNCHECKED, found)
        elif found:
            batch.verdicts.mark(rows[place], Verdict.ILL_POSED, EXEMPTIONS["singular"].reason)
        is_regular[place] = not found
    return np.asarray(rows[is_regular])


def _has_lanes(batch: Batch) -> bool:
    """Whether the examples are screened together. Those of a traced program each have steps of their own to follow."""
    spec = batch.spec
    is_stack = batch.count >= _FEWEST_LANES and all(x.size for x in batch.inputs)
    return spec.reference.lanewise or (is_stack and spec.traced is None and not spec.is_large)


def _most_for_mpmath(batch: Batch) -> int | None:
    """How many examples get a closer look than hardware floats give. None if all that need one do."""
    most = batch.effort.most_lanes
    if most is None or not _has_lanes(batch):
        return None
    return most if batch.spec.reference.lanewise else most // 4


def _is_all_in_mpmath(batch: Batch) -> bool:
    spec = batch.spec
    return batch.effort.thorough and batch.count * max(batch.got.shape[1], spec.cost) <= _ALL_IN_MPMATH


def _judge_lanes(batch: Batch, lanes: Array, duplicates: _Duplicates) -> None:
    """Judge many small examples: screen all at once, as lanes, and take to mpmath those left, or a sample of them."""
    verdicts, effort, compared, most = batch.verdicts, batch.effort, batch.spec.compared, _most_for_mpmath(batch)
    batch.attempt(partial(screen_lanes, batch, lanes), batch.effort.case_seconds)
    withdraw_without_digits(batch)
    if _is_all_in_mpmath(batch):
        verdicts.ranks[lanes] = LEFT_OUT
    suspects = lanes[((verdicts.ranks == LEFT_OUT) & compared).any(1)[lanes]]
    if effort.leaves_marginal and len(suspects):
        # Whatever goes wrong at a subnormal input is marginal.
        subnormals = [batch.subnormals(x[suspects]).reshape(len(suspects), -1).all(1) for x in batch.inputs]
        suspects = suspects[~np.any(subnormals, axis=0)]
    if most is not None and len(suspects) > most:
        suspects = suspects[chosen_lanes(batch, suspects, most)]
    suspects = duplicates.one_of_each(suspects)
    if len(suspects) > _MANY_LANES:
        suspects = _after_a_sample(batch, suspects)
    if len(lanes):
        # Two lanes that passed go to mpmath regardless, as an audit of the screen.
        audited = lanes[np.random.default_rng(len(suspects)).integers(len(lanes), size=_AUDITED_LANES)]
        audited = audited[(verdicts.ranks[audited][:, compared] == PASS).all(1) & compared.any()]
        verdicts.ranks[audited] = LEFT_OUT
        suspects = np.union1d(suspects, audited)
    _decide_by_region(batch, suspects)


def _after_a_sample(batch: Batch, lanes: Array) -> Array:
    """Judges a sample of these lanes, and returns those that are still worth judging."""
    verdicts = batch.verdicts
    is_shared = (batch.got[lanes] == verdicts.exact[lanes]) | (
        np.isnan(batch.got[lanes]) & np.isnan(verdicts.exact[lanes])
    )
    shared, sample = lanes[is_shared.all(1)], lanes[chosen_lanes(batch, lanes, 2 * _SAMPLE)]
    _decide_by_region(batch, sample)
    rest, seen = np.setdiff1d(lanes, sample), np.intersect1d(sample, shared)
    if any(not failure.is_marginal for failure in verdicts.failures):
        return rest[:0]
    if (
        len(seen) >= _SAMPLE // 4
        and np.all(verdicts.ranks[seen] == PASS)
        and not batch.spec.order
        and batch.spec.bits <= 32
    ):
        # JAX and the definition give the same zeros or infinities, and mpmath bore out all that it saw.
        verdicts.mark(np.intersect1d(rest, shared), Verdict.PASS)
        return np.setdiff1d(rest, shared)
    return rest


def _judge_examples(batch: Batch, rows: Array) -> None:
    """Judge any other program: screen each example, test its derivative rules, and decide the elements left."""
    spec, verdicts = batch.spec, batch.verdicts
    begun: dict[int, Tolerances] = {}

    def screen_one(row: int) -> None:
        example = Example.in_hardware(batch, row)
        tolerances = Tolerances(example)
        screen(example, tolerances, perturbing=bool(np.isfinite(example.doubt).any()))
        if example.is_judged_in_hardware:
            begun[row] = tolerances
        if spec.traced and spec.order and example.written is None:
            verdicts.caveat = _NOT_FOLLOWED
        if not any(failure.question is Question.RULE for failure in verdicts.failures):
            verdicts.failures += wrong_rules(example, tolerances)

    for row in rows.tolist():
        batch.attempt(partial(screen_one, row))
    withdraw_without_digits(batch)
    if _is_all_in_mpmath(batch):
        verdicts.ranks[verdicts.ranks == PASS] = LEFT_OUT
    suspects = rows[((verdicts.ranks[rows] == LEFT_OUT) & spec.compared).any(1)]
    if verdicts.failures and not (batch.effort.thorough and batch.count == 1):
        return
    for row in suspects[np.isin(suspects, list(begun))].tolist():
        _decide(batch, row, partial(decide_in_hardware, begun[row].example, begun[row]))
        if any(not failure.is_marginal for failure in verdicts.failures):
            # Each further large example would cost seconds.
            return
    _decide_by_region(batch, suspects[~np.isin(suspects, list(begun))])


def _decide_by_region(batch: Batch, rows: Array) -> None:
    """Judge these examples in mpmath, stopping in each region of the inputs at its first clear failure.

    Within a region the largest error goes first, as it is the most severe.
    """
    verdicts, regions = batch.verdicts, defaultdict[tuple[str, bool], list[Example]](list)

    def look(row: int) -> None:
        example = Example.in_mpmath(batch, row)
        if _is_all_in_mpmath(batch) or not passes_at_once(example):
            regions[region_of(batch.spec.program, example.stored), bool(np.isfinite(example.got).all())].append(example)

    def error_of(example: Example) -> float:
        return float(np.nan_to_num(verdicts.errors[example.row, pending(example)], nan=np.inf).max(initial=0))

    for row in rows.tolist():
        batch.or_unchecked(row, partial(look, row))
    for examples in regions.values():
        start = len(verdicts.failures)
        for example in sorted(examples, key=error_of, reverse=True):
            found = verdicts.failures[start:]
            has_failed = any(not failure.is_marginal for failure in found) or len(found) >= _MOST_MARGINAL
            if has_failed and not _is_all_in_mpmath(batch):
                break
            _decide(batch, example.row, partial(decide_in_mpmath, example))


def _decide(batch: Batch, row: int, failures: Callable[[], list[Failure]]) -> None:
    batch.or_unchecked(row, lambda: batch.verdicts.failures.extend(failures()))


def _judge_leaves(batch: Batch) -> None:
    """Judge the RMS error of each leaf that has no failure above `low` yet."""
    spec, verdicts = batch.spec, batch.verdicts
    # A search draws lanes from the whole range, and their mean error means nothing.
    if spec.is_exact or (spec.reference.lanewise and batch.effort.leaves_marginal):
        return
    failed = {spec.leaf_of[each.places[0][1]] for each in verdicts.failures if each.severity is not Severity.LOW}
    for number, leaf in enumerate(spec.leaves):
        if number not in failed:
            reason = batch.attempt(partial(judge_typical_errors, batch, leaf))
            if isinstance(reason, str) and not (verdicts.failures or batch.is_sampled):
                verdicts.mark((slice(None), leaf), Verdict.UNCHECKED, reason)


def _judge_without_guards(batch: Batch, outputs: Sequence[Array], rows: Array) -> None:
    """Judge these examples again against the function without its guards, and fail the elements that a guard decides.

    A clamp at `finfo.tiny` comes from the dtype, and is not what the function means. `x / maximum(y, tiny)` is judged
    as `x / y`.
    """
    spec, verdicts, traced = batch.spec, batch.verdicts, batch.spec.traced
    assert traced and traced.unguarded and traced.reguarded

    def differing(reference: Reference) -> Array:
        values = verdicts.exact.copy()
        for row in rows.tolist():
            values[row] = QuickEvaluation(reference, batch.inputs_of(row)).values
        return np.asarray(
            (verdicts.ranks == PASS)
            & ~np.isclose(values, verdicts.exact, rtol=spec.format.unit_roundoff, atol=0, equal_nan=True)
        )

    if isinstance(affected := batch.attempt(partial(differing, traced.unguarded)), str) or not affected.any():
        return
    bare = replace(traced, written=None, unguarded=None, reguarded=None, together=None, lacks_guards=True)
    again = judge(replace(spec, reference=traced.unguarded, traced=bare), batch.inputs, outputs, batch.effort, rows)
    for failure in again.failures:
        if affected[failure.places[0]] and not failure.is_marginal and failure.check == "elements":
            is_slight = again.errors[failure.places[0]] < thresholds.SLIGHT_GUARD * abs(again.exact[failure.places[0]])
            reason = f"{failure.reason} without its guard that depends on the dtype"
            severity = Severity.LOW if is_slight else Severity.MEDIUM
            verdicts.failures.append(replace(failure, reason=reason, severity=severity, question=Question.GUARD))
    if any(failure.question is Question.GUARD for failure in verdicts.failures):
        failing = affected & (again.ranks == FAIL)
        verdicts.mark(failing, Verdict.FAIL)
        verdicts.exact[failing], verdicts.errors[failing] = again.exact[failing], again.errors[failing]
    # Without its guard the function has no value here. That matters only if the guard's size does.
    undefined = affected & (again.ranks == Verdict.ILL_POSED.rank) & ~np.isfinite(again.exact)
    if undefined.any() and not isinstance(decided := batch.attempt(partial(differing, traced.reguarded)), str):
        verdicts.mark(undefined & decided, Verdict.ILL_POSED, EXEMPTIONS["guarded infinity"].reason)
