"""The judge: a specification, stacked inputs and stacked outputs in, a verdict for each output element out.

Nothing here imports JAX or starts a process. Running a case is the job of `fuzzer.checking`. Start at `judge`.
"""
