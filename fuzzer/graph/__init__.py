"""The one form in which programs are evaluated, and the one evaluator.

A graph is a block of steps, much as a jaxpr is. Each step has a rule that computes it over any arithmetic, so the same
graph runs in float64, in mpmath, or with noise in place of rounding. `fuzzer.tracing` makes one from a function's
jaxpr, and `fuzzer.composing` from a generated program. Nothing here needs JAX.
"""
