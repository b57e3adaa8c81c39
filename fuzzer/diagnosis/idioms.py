"""Code that JAX repeats. A fault in it is a single decision, and not a cause for each copy."""

import re

import numpy as np

from fuzzer.diagnosis.call_stacks import CallStacks, Function
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.graph.steps import Slot, Step
from fuzzer.jax_internals import SAME_KERNEL

# Functions that are written as mirror images of one another, and the name for both.
_TWINS = (
    (r"\.(nan)?(std|var|mean)$", r".[nan]\2"),
    (r"\.(vector_)?norm$", ".[vector_]norm"),
    (r"^numpy\.astype$", "lax.convert_element_type"),
    (r"^scipy\.(algdiv|betaln)$", "scipy.special.betaln"),
    (r"\.logaddexp2$", ".logaddexp"),
    (r"\.boxcox(1p)?$", ".boxcox[1p]"),
    (r"\.xlog(1p)?y$", ".xlog[1p]y"),
    (r"^(numpy|scipy\.special)\.i[01]$", "{i0,i1}"),
    (r"\.gumbel_[lr]\.", ".gumbel_{l,r}."),
    (r"(?<=\})\.(log)?(cdf|sf)$", r".\1{cdf,sf}"),
    (r"(?<=cauchy)\.(ppf|isf)$", ".{ppf,isf}"),
)
# `lgamma` decides a log density's error once it is this large, and this share of the largest term.
_LARGE_TERM, _SHARE_OF_TERMS = 10, 0.1
# By a step's primitive, and the operand of the distribution that it reads.
_STANDARDISING = {
    ("sub", "loc"): "x - loc",
    ("div", "scale"): "(x - loc) / scale",
    ("mul", "scale"): "z * scale + loc",
    ("add", "loc"): "z * scale + loc",
}


def with_twins(function: Function) -> Function:
    """Such as `numpy.[nan]std` for either of the two."""
    name = function.name
    for pattern, both in _TWINS:
        name = re.sub(pattern, both, name)
    return function._replace(name=name)


def idiom_of(experiment: Experiment, stacks: CallStacks, guilty: Function, culprit: Culprit) -> str | None:
    """Such as "`x - loc` of the distributions", if that is where the culprit lies."""
    if not guilty.name.startswith("scipy.stats.") or culprit.step is None:
        return None
    method, primitive = guilty.name.rpartition(".")[2], culprit.step.primitive
    is_range = culprit.cause in (Cause.OVERFLOW, Cause.UNDERFLOW)
    text = _standardising(experiment, culprit.step, is_inverse=method in ("ppf", "isf")) if is_range else None
    if method in ("pdf", "pmf") and stacks.calls_in(guilty) == 2 and experiment.evidence.got == ("nan",):
        text = "`exp(logpdf(x))`"
    elif method in ("logcdf", "logsf") and is_range and primitive.startswith(("igamma", "regularized")):
        text = f"`log({SAME_KERNEL.get(primitive, primitive)}(...))`"
    elif method in ("logpdf", "logpmf") and culprit.cause not in (Cause.METHOD, Cause.DERIVATIVE_RULE) and not text:
        text = "the `lgamma` terms" if _has_large_lgammas(experiment, stacks.steps_in[guilty]) else None
    if not text and _is_outside_the_support(experiment):
        text = "the branch outside the support"
    return text and f"{text} of the distributions"


def _is_outside_the_support(experiment: Experiment) -> bool:
    return experiment.evidence.got == ("nan",) and not experiment.true_values.any()


def _has_large_lgammas(experiment: Experiment, own: set[Step]) -> bool:
    def largest(*primitives: str) -> float:
        runs = experiment.exact.intermediates.items()
        sizes = [abs(y) for (step, _), (_, y) in runs if step in own and step.primitive in primitives]
        return max((float(np.max(y, where=np.isfinite(y), initial=0)) for y in sizes), default=0)

    return largest("lgamma") >= max(_LARGE_TERM, _SHARE_OF_TERMS * largest("add", "sub"))


def _standardising(experiment: Experiment, culprit: Step, *, is_inverse: bool) -> str | None:
    graph = experiment.simulator.graph
    names = dict(zip(graph.inputs, experiment.case.program.operands, strict=False))
    makers = {slot: step for step in graph.steps for slot in step.results}
    operands = [_unmoved(slot, makers) for slot in culprit.operands]
    # `2 * scale` and `scale * scale` belong to one distribution's own formula.
    if not all(slot.varies for slot in operands) or len(set(operands)) < 2:
        return None
    if (culprit.primitive in ("mul", "add")) != is_inverse:
        return None
    texts = (_STANDARDISING.get((culprit.primitive, names.get(slot, ""))) for slot in operands)
    return next((f"`{text}`" for text in texts if text), None)


def _unmoved(slot: Slot, makers: dict[Slot, Step]) -> Slot:
    """Back through casts, broadcasts and changes of sign."""
    while (step := makers.get(slot)) and len(step.operands) == 1:
        if step.rounds and step.primitive != "convert_element_type":
            break
        slot = step.operands[0]
    return slot
