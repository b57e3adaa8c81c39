"""Find the cause of a failure by experiment: which rounding, alone, spoils the result?

1. Simulate the formula exactly. If that is wrong too, the formula or a derivative rule is.
2. Round every step to its dtype. If that does not reproduce the error, the backend is at fault.
3. Apply the dtype's range without its precision, and its precision without its range, to tell overflow and
   underflow from cancellation.

`log(1 + exp(x))` at 100 in float32 is right exactly, inf when rounded, and still inf with the range alone. So the cause
is an overflow, and `exp` is the step whose overflow alone is enough.
"""

from fuzzer.diagnosis.backend_faults import faulty_function, reduced_products, unlike_its_reference
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.formula_faults import wrong_even_exactly
from fuzzer.diagnosis.lab import Lab
from fuzzer.diagnosis.rounding_faults import cancellation, out_of_range
from fuzzer.diagnosis.simulation import to_range

# How many are tried: to nearest, and then with random last places.
_ROUNDINGS = 5


def investigate(lab: Lab) -> Culprit:
    """The cause of the experiment's failure, with the step to blame if there is one."""
    if lab.error(lab.exact) > 1:
        return wrong_even_exactly(lab)
    # SciPy's functions stand in for JAX's in a simulation, and have faults of their own.
    if lab.error(lab.simulator.changed(None)) > 1 and (culprit := faulty_function(lab)):
        return culprit
    for seed in range(_ROUNDINGS):
        if lab.explains(run := lab.simulator.changed(lab.rounding(seed))):
            break
    else:
        unexplained = Culprit(Cause.BACKEND, "rounding each step as it is written does not give this error")
        return reduced_products(lab) or unlike_its_reference(lab) or faulty_function(lab) or unexplained
    ranged = lab.simulator.changed(lambda _, y, fmt: to_range(y, fmt))
    if lab.explains(ranged) or not lab.explains(lab.simulator.changed(lab.rounding(seed, in_range=False))):
        return out_of_range(lab, run) or cancellation(lab, run, seed)
    return cancellation(lab, lab.simulator.changed(lab.rounding(seed, in_range=False)), seed)
