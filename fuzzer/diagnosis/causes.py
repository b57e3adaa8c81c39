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
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.diagnosis.formula_faults import wrong_even_exactly
from fuzzer.diagnosis.rounding_faults import cancellation, out_of_range
from fuzzer.diagnosis.simulation import to_range


def investigate(experiment: Experiment) -> Culprit:
    """The cause of the experiment's failure, with the step to blame if there is one."""
    if experiment.error(experiment.exact) > 1:
        return wrong_even_exactly(experiment)
    # SciPy's functions stand in for JAX's in a simulation, and have faults of their own.
    if experiment.error(experiment.simulator.changed(None)) > 1 and (culprit := faulty_function(experiment)):
        return culprit
    if experiment.reproduction is None:
        unexplained = Culprit(Cause.BACKEND, "rounding each step as it is written does not give this error")
        return (
            reduced_products(experiment)
            or unlike_its_reference(experiment)
            or faulty_function(experiment)
            or unexplained
        )
    seed, run = experiment.reproduction
    ranged = experiment.simulator.changed(lambda _, y, fmt: to_range(y, fmt))
    unranged = experiment.rounding(seed, in_range=False)
    if experiment.is_reproduced_by(ranged) or not experiment.is_reproduced_by(experiment.simulator.changed(unranged)):
        return out_of_range(experiment, run) or cancellation(experiment, run, seed)
    return cancellation(experiment, experiment.simulator.changed(unranged), seed)
