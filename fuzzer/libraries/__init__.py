"""From a library to targets, with no wrapper written by hand.

A `Plan` is a call as text, with the text of each operand. Plans come from two sources. `inference` works them out for
the `members` of a module, from `conventions` of names and docstrings and from what `distributions` declare. `recording`
notes the calls that a test suite or a docstring's example makes.
"""
