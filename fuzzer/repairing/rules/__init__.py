"""Terms that are equal to a given one, by general rules. Measurement decides which of them is any good.

A rule may hold only where its operands have certain signs, as log(a b) = log a + log b does. Elsewhere its result is
NaN or wrong, which the sample shows.
"""
