"""The kinds of target: catalogued ops, users' functions and generated programs.

Their protocol is `fuzzer.model.Target`. A new kind is one subclass of `base.BaseTarget`.
"""
