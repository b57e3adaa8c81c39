"""Functions that JAX writes as fitted polynomials or bit tricks, and the definitions that take their place.

Evaluated exactly, a polynomial fitted for float32 is still only that polynomial: its method error would be hidden,
and its derivative would be far from the function's.
"""

import numpy as np

from fuzzer.graph.constants import Constants
from fuzzer.graph.machine import Machine
from fuzzer.graph.steps import Block, Rule, Step
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.tracing.rules import first_refusal
from fuzzer.tracing.rules.special import FUNCTIONS_IN_JAX as DEFINED

__all__ = ["DEFINED", "replacement"]

# Inside the domain of every function in the table.
_TRIAL_RANGE = (0.55, 0.9)


def replacement(name: str, body: Block) -> Rule | None:
    """The rule for a call of that name, if this body computes that function, element by element.

    A call keeps its name under vmap, jvp and transposition, so the name alone proves nothing.
    """
    arity, rule = DEFINED[name]
    if len(body.inputs) != arity or first_refusal(body) or any(slot.is_complex for slot in body.inputs):
        return None
    m, rng = Float64(), np.random.default_rng(0)
    xs = [
        rng.uniform(*_TRIAL_RANGE, slot.shape) if slot.format else np.ones(slot.shape, slot.dtype)
        for slot in body.inputs
    ]
    xs = [m.numbers(slot.format.round(x)) if slot.format else x for slot, x in zip(body.inputs, xs, strict=True)]
    try:
        if any(slot.shape != np.broadcast_shapes(*(x.shape for x in xs)) for slot in body.outputs):
            return None
        with np.errstate(all="ignore"):
            written = Machine(m, Constants(body.all_slots()).load(m)).run_plainly(body, xs)
            defined = rule.apply(m, Step(0, name, {}, body.inputs, body.outputs), *xs)
    except (ValueError, OracleGaveUp):
        return None
    defined = defined if isinstance(defined, tuple) else (defined,)
    if len(defined) != len(written):
        return None
    tolerance = max([1e-4, *(8 * slot.format.unit_roundoff for slot in body.inputs if slot.format)])
    pairs = zip(written, defined, strict=True)
    return rule if all(np.allclose(p, q, tolerance, tolerance) for p, q in pairs) else None
