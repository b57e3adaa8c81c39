"""Say where and why a failing case loses its digits, and try remedies. This traces the case, so it loads JAX.

The judge says only that an element is wrong. Here its formula is simulated step by step, with roundings turned on and
off, until one step is found that accounts for the error.

    explain              the entry point for a person: an explanation
    labels, evident      the name of a finding's root cause, which groups findings
    guilt, call_stacks   which function of JAX must change; `idioms` knows the code that JAX repeats
    harm, namesakes      what the fault costs near its reproducer, and what NumPy and SciPy give there
    causes               the order in which hypotheses are tried
    simulation           runs a formula with chosen roundings; `experiment` compares such a run with the failure
    formula_faults       it is wrong even in exact arithmetic
    rounding_faults      a rounding, an overflow or an underflow spoils it
    backend_faults       the simulation is right, and the backend is not
    blame                whether the step is the user's or JAX's
    remedies, switches   changes to the call, and flags of XLA, that make it pass
"""
