"""The causes that a finding states by itself, so that naming them needs neither JAX nor an experiment."""

import re
import textwrap

import numpy as np

from fuzzer.model import Case, Finding, Kind
from fuzzer.model.result import WRONG_VALUES
from strategies.formats import widen

# Their support has an end at loc + scale.
_BOUNDED = tuple(f"jax.scipy.stats.{name}." for name in ("beta", "pareto", "uniform"))
_FEW_ROUNDINGS = 4


def is_at_the_supports_edge(case: Case) -> bool:
    """JAX tests x against `loc + scale` and then computes with `(x - loc) / scale`, which may round the other way."""
    operands = {name: widen(x) for name, x in zip(case.program.operands, case.inputs, strict=False)}
    if not case.program.target.name.startswith(_BOUNDED) or not {"x", "loc"} <= operands.keys():
        return False
    x, loc, scale = operands["x"], operands["loc"], operands.get("scale", 1)
    near = _FEW_ROUNDINGS * case.program.format.unit_roundoff
    return bool(np.all((abs(x - loc - scale) <= near * abs(x)) & (loc != 0)))


def evident_cause(finding: Finding) -> str | None:
    if finding.kind in WRONG_VALUES and is_at_the_supports_edge(finding.smallest.case):
        return "rounding at `loc + scale`, the end of the support of some distributions"
    return of_exception(finding) if finding.kind is Kind.ERROR and finding.target.is_jaxs else None


def of_exception(finding: Finding) -> str:
    """One `raise` has one message, whatever the op and its shapes."""
    message = finding.smallest.reason.partition("raises ")[2] or finding.smallest.reason
    general = re.sub(r"\w*\[[^\]]*\]|\([^)]*\)|\b\d+\b", "...", message)
    return "a transform raises " + textwrap.shorten(general, 100, placeholder=" ...")
