"""From an examination to what a user is told."""

import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from fuzzer.execution.local import built
from fuzzer.model import Verdict
from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.problem import Problem
from fuzzer.repairing.repair import Errors, NoRepair, Repair
from fuzzer.repairing.samples import count_of, repeated
from fuzzer.repairing.trials import Flat, batched
from fuzzer.repairing.verifying import Exam, Examination, place_text
from fuzzer.repairing.writing import function_in, source_of
from fuzzer.reports.plots.profile import Point, Profile
from fuzzer.reports.wording import ratio_text
from strategies.formats import Array, is_float

_TIMED_ELEMENTS, _TIMINGS = 2**16, 15
_MOST_PLOTTED = 600


def nothing_to_repair(exam: Exam) -> NoRepair:
    """For a function with no fault: it is accurate, or it loses only what the rounding of its inputs explains."""
    trial, goal = exam.trial, exam.trial.goals[0]
    quantities = "the value and the gradients pass" if len(trial.goals) > 1 else "the value passes"
    ratios = trial.before.max((0, 1))
    is_passed = goal.is_known & (ratios <= trial.limit)
    passes = f"{quantities} at {is_passed.sum():,} inputs, eagerly and under jit"
    passes += f" (the worst ratio is {ratio_text(ratios[is_passed].max(initial=0))})"
    if others := int((ratios > trial.limit).sum()):
        passes += f"; at {others:,} more the error is larger, but the judge finds no failure in those that it tried"
    conditions = goal.conditions().reshape(-1, goal.exact.shape[-1]).max(0)
    if conditions.max() <= trial.limit:
        return NoRepair(f"it is healthy: {passes}", False)
    return NoRepair(
        f"{passes}. At {np.mean(conditions > trial.limit):.1%} of them it is ill-conditioned: at "
        f"{place_text(exam.inputs, int(conditions.argmax()))} it magnifies the rounding of its inputs "
        f"{conditions.max():.2g} times, and no formula gets back digits that the inputs lack",
        False,
    )


def _slowdown(problem: Problem, replacement: Flat, sample: Inputs) -> Iterator[float]:
    """On many inputs at once. The two take turns, and the least time of each counts."""
    positions = [problem.variables.index(x) for x in problem.roles.differentiated]
    lanes = _TIMED_ELEMENTS // max(x[..., 0].size for x in sample.values())
    operands = [jnp.asarray(x) for x in repeated(sample, lanes).values()]
    pairs = zip(*(batched(each, positions) for each in (built(problem.program), replacement)), strict=True)
    for pair in list(pairs)[: 1 + bool(positions)]:
        compiled, times = list(map(jax.jit, pair)), np.empty((_TIMINGS, 2))
        for k, which in np.ndindex(times.shape):
            start = time.perf_counter()
            jax.block_until_ready(compiled[which](*operands))
            times[k, which] = time.perf_counter() - start
        yield round(float(times[:, 1].min() / times[:, 0].min()), 2)


def _plots(exam: Exam, before: Array, after: Array) -> tuple[Profile, Profile]:
    """Against the size of the operand that best tells the failing inputs from the others."""
    sizes = {
        f"{'largest ' * (x.ndim > 1)}|{name.parameter}|": abs(x.astype(float)).reshape(-1, x.shape[-1]).max(0)
        for name, x in exam.inputs.items()
        if is_float(x.dtype)
    }
    limit = exam.trial.limit
    label = min(sizes, key=lambda name: np.count_nonzero(np.diff((before > limit)[np.argsort(sizes[name])])))
    order = np.argsort(sizes[label])
    groups = np.array_split(order, min(len(order), _MOST_PLOTTED))

    def profile(ratios: Array) -> Profile:
        worst = [group[ratios[group].argmax()] for group in groups]
        verdicts = [Verdict.FAIL if ratios[k] > limit else Verdict.PASS for k in worst]
        points = [
            Point(float(sizes[label][k]), each, float(ratios[k]), limit)
            for k, each in zip(worst, verdicts, strict=True)
        ]
        return Profile(label, "ratio", tuple(points))

    return profile(before), profile(after)


def _claims(problem: Problem, exam: Exam, *, is_exhaustive: bool) -> tuple[str, str]:
    """What was verified, and what was not."""
    fmt, count = problem.roles.format, count_of(exam.inputs)
    inputs = (
        f"all {count:,} inputs in the range"
        if is_exhaustive
        else f"{count - exam.given:,} inputs that the search did not see"
    )
    programs = () if problem.is_on_scalars else (problem.program, *problem.others)
    shapes = "; ".join(" and ".join(str(list(spec.shape)) for spec in each.inputs) for each in programs)
    quantities = "the value and gradients" if problem.roles.differentiated else "the value"
    verified = (
        f"{quantities} in {fmt.name}, eagerly and under jit on the CPU, at {inputs}"
        f"{f' (shapes {shapes})' if shapes else ''}; it is the same function in exact arithmetic, and is nowhere worse"
    )
    others = ["inputs outside the ranges or the function's domain", *["subnormal inputs"] * (fmt.name != "float16")]
    others += [
        "second derivatives" if problem.roles.differentiated else "derivatives",
        "other dtypes",
        "other backends",
    ]
    return verified, ", ".join(
        [*others, *["other shapes, for which it may be wrong"] * (not problem.holds_for_any_length)]
    )


def repair_from(
    problem: Problem, exam: Exam, examination: Examination, *, is_exhaustive: bool, is_timed: bool
) -> Repair:
    source, limit = source_of(examination.term, problem.heading), exam.trial.limit
    function = function_in(source, problem.heading.name)
    rows = list(zip(exam.quantities, examination.before, examination.after, strict=True))
    return Repair(
        problem.program.target.name,
        function,
        source,
        tuple(
            Errors(name, float(a.max()), float(b.max()), int((a > limit).sum()), int((b > limit).sum()))
            for name, a, b in rows
        ),
        limit,
        count_of(exam.inputs),
        *_claims(problem, exam, is_exhaustive=is_exhaustive),
        tuple(examination.remainders),
        tuple(_slowdown(problem, problem.flat(function), exam.inputs)) if is_timed else (),
        tuple(_plots(exam, before, after) for _, before, after in rows),
    )
