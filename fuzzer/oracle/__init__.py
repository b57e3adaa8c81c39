"""The oracle: true values and derivatives, from mathematical definitions alone. Nothing here uses JAX.

A definition is written once, over an abstract arithmetic `m`, as in `lambda m, x: m.log1p(m.exp(x))`. It then runs
quickly in float64, or in mpmath at whatever precision it takes. A good order to read in:

    arithmetic, numbers   the interface `m`, its two implementations, and mpmath's numbers made to act as IEEE 754's
    references            a definition as a `Reference`, and its derivatives
    evaluation, deadline  raising the precision until a result settles, within a time limit
    splitting             from a batched call to independent examples
    perturbation          evaluating at nearby inputs, from which the judge gets its tolerances
    summations            hooks that watch an evaluation; `operations` and `literals` describe its steps to them
    functions, higher_functions, incomplete, linalg, spectra    the mathematics that definitions call
"""
