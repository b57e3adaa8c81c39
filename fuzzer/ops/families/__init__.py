"""One module for each family of ops.

Each has `OPS`, a list of records. It may also have `UNCOVERED`, which maps the public names in its area that
have no record to the reason.
"""
