"""The judge: it decides whether each element that JAX computed is as accurate as floating point allows.

It takes a specification (the reference function, and what is known of how JAX computes it), inputs and outputs. It
gives a verdict for each output element. Nothing here imports JAX or starts a process; running a case is the job of
`fuzzer.checking`. A good order to read in:

    judge, verdicts               the stages, and what they return
    specification, batch, example what is judged: a program, its arrays, and one example beside its reference values
    tolerances, thresholds        how far an element may be off; worked out by noise, spread and sums
    screening                     the quick pass, in hardware floats
    elements, comparison          the careful pass, helped by neighbourhood, subgradients and singularities
    exemptions                    errors that are ill-posed or documented; tested by predicates and op_predicates
    failures, severity, regions   confirming a failure, rating it, and naming where it lies
    residuals, typical, rules     tests of a whole output: backward error, RMS error, derivative rules

Some words are used throughout:

    example     one independent problem within a call, such as one matrix of a stack or one member of a vmap
    lane        an example of an elementwise op: one position of its broadcast operands
    leaf        one array of the caller's output pytree
    roundoff    the largest relative error of one correct rounding, 6e-8 in float32
    allowance   a number of roundoffs, as a relative error: what one step may lose, or one input be moved by
    tolerance   the absolute error that one output element may have
    share       an error divided by its tolerance, so that 1 is the edge of failing
    doubt       an estimate of the error of a reference value that was computed in hardware floats
"""
