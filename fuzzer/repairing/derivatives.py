"""Mend the gradients of an elementwise term: guard the branches that are not taken, or write a rule for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice, product

import numpy as np

from fuzzer.repairing.balls import exact_values
from fuzzer.repairing.calculus import derivative, where
from fuzzer.repairing.rules.polynomials import expanded, horner
from fuzzer.repairing.search import Search, after_share
from fuzzer.repairing.terms import Helper, Term, apply, funnels, total
from fuzzer.repairing.trials import Trial, results_of
from strategies.formats import is_float

_SAFE = tuple(map(Fraction, (1, 0, 2, 0.5, -1, -2, -0.5)))
_MOST_TRIED = 64
# Guards repeat the steps that branches share, and a longer slope would be past reading.
_LONGEST_GUARDED = 60
# A branch whose steps and slopes lie within this size is safe in any format.
_MODERATE = 1e4
_NEVER_NAN = ("add", "sub", "neg", "abs", "where", "variable", "number", "series", "lt", "le", "eq", "and", "or", "not")

# A `where`, and which of its operands is the branch.
Branch = tuple[Term, int]


def _safe_values(branch: Term) -> dict[Term, Fraction]:
    """For what the branch is a function of: plain numbers at which all its steps, and its slopes, are finite."""
    operands = [funnels(branch)[0]] if len(branch.variables) == 1 else branch.variables
    points = list(islice(product(_SAFE, repeat=len(operands)), _MOST_TRIED))
    inputs = dict(zip(operands, np.array(points, float).T, strict=True))
    steps = [*branch.subterms, *(derivative(branch, x) for x in operands)]
    values = np.broadcast_arrays(*exact_values(steps, inputs, 1e-6, 1e-30))
    return dict(zip(operands, points[int(np.argmax((np.abs(values) < _MODERATE).sum(0)))], strict=True))


def _with_guards(term: Term, branches: Sequence[Branch]) -> Term:
    """Each gets safe operands where it is not taken. Autodiff multiplies its slope by 0, and 0 * inf is NaN."""
    done: dict[Term, Term] = {}
    for each in term.subterms:
        args = [done[arg] for arg in each.args]
        for side in (side for side in (1, 2) if (each, side) in branches):
            pairs = {x: (x, safe) if side == 1 else (safe, x) for x, safe in _safe_values(each.args[side]).items()}
            args[side] = args[side].replacing({x: where(args[0], *pair) for x, pair in pairs.items()})
        done[each] = each.with_args(args)
    return done[term]


def guarded(term: Term, loss: Callable[[Term], float]) -> Term:
    """With the fewest guards that leave a loss under 1, or else with all of them if they lessen it."""
    kept = [
        (each, side)
        for each in term.subterms
        for side in ((1, 2) if each.op == "where" else ())
        if each.args[side].variables and any(step.op not in _NEVER_NAN for step in each.args[side].subterms)
    ]
    if not kept or (least := loss(_with_guards(term, kept))) >= loss(term):
        return term
    for branch in list(kept) if len(kept) > 1 and least < 1 else ():
        if loss(_with_guards(term, fewer := [each for each in kept if each != branch])) < 1:
            kept = fewer
    return _with_guards(term, kept)


def shaped_like(term: Term, operands: Sequence[Term]) -> Term:
    """A formula may have no use for an operand, and still has to take its shape."""
    return term + total(apply("zeros", x) for x in operands if x not in term.subterms)


def _in_order(term: Term) -> Term:
    """The derivative of a series, as a series by Horner's rule."""
    monomials = expanded(term.args[0]) if term.op == "series" else None
    return apply("series", horner(monomials)) if monomials else term


def _slopes(value: Term, trial: Trial, stop_at: float) -> Iterator[Term | None]:
    moving = trial.roles.differentiated

    def not_a_number(slope: Term) -> float:
        """Second derivatives go through the rule."""
        (results,) = results_of(
            trial.written(shaped_like(slope, list(trial.inputs))), trial.inputs, trial.roles, ["eager"]
        )
        return float((np.isnan(np.array(results[1:], float)) & trial.goals[0].is_known).sum())

    for x, given in trial.inputs.items():
        seeds = [derivative(trial.term, x), derivative(value, x).mapped(_in_order)]
        if x not in moving:
            yield seeds[1] if is_float(given.dtype) and not seeds[1].equals(0) else None
            continue
        k = moving.index(x)
        search = Search(seeds, trial.goals[k + 1], trial.inputs, trial.was_right(k + 1))
        search.run(after_share(stop_at, 1 / (len(moving) - k)))
        slope = search.best()
        safe = guarded(slope, not_a_number) if slope.cost <= _LONGEST_GUARDED else slope
        yield None if slope.equals(0) else safe if safe.cost <= 2 * _LONGEST_GUARDED else slope


def with_rule(value: Term, trial: Trial, stop_at: float) -> Term:
    """As a function with a custom_jvp, each of whose slopes is searched for as a value is."""
    parameters = tuple(trial.inputs)
    helper = Helper(parameters, value, tuple(_slopes(value, trial, stop_at)))
    if not (slopes := [slope for slope in helper.slopes if slope]):
        return apply("stop", value)
    # The tangent must have the value's shape.
    lacking = [x for x, slope in zip(parameters, helper.slopes, strict=True) if not slope]
    whole = shaped_like(slopes[0], [x for x in lacking if not any(x in slope.subterms for slope in slopes)])
    helper = replace(helper, slopes=tuple(whole if slope is slopes[0] else slope for slope in helper.slopes))
    return apply("call", *parameters, parameter=helper)
