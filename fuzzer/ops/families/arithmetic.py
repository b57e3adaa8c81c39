"""Arithmetic, rounding and comparison in jax.numpy, element by element."""

from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Op

OPS = [
    Op("jax.numpy.add", lambda m, x, y: x + y, dtypes=REAL_AND_COMPLEX, promises_nan=True, accumulates=True),
    Op(
        "jax.numpy.multiply",
        lambda m, x, y: x * y,
        dtypes=REAL_AND_COMPLEX,
        promises_nan=True,
        accumulates=True,
    ),
    Op("jax.numpy.floor", lambda m, x: m.floor(x), bound=Bound.EXACT, promises_nan=True),
    Op("jax.numpy.maximum", lambda m, x, y: m.maximum(x, y), bound=Bound.EXACT, promises_nan=True),
]
