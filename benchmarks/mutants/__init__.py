"""The share of mechanical mutants of catalogued ops that a blind run of the one op finds, and how soon.

A mutant is one equation changed in the jaxpr of an op or of its derivative. Mutants are drawn by seed, and those that
a fixed sample of inputs cannot show to be wrong are dropped. Tune a search on one seed, and report another.

    mutant     a mutant as plain data, and the target that carries it to a runner
    edits      what each kind does to an equation (runs in the runner)
    rewriting  finds the equation in a jaxpr, and wraps the op (runs in the runner)
    drawing    chooses ops, sites and amounts
    screening  tells the mutants that are faults from the equivalent ones
    hunting    times a campaign against one mutant
    clock      counts processor time
"""
