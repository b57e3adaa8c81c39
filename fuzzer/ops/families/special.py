"""jax.scipy.special."""

from fuzzer.ops.record import Op

OPS = [
    Op("jax.scipy.special.i0", lambda m, x: m.besseli(0, abs(x))),
    Op("jax.scipy.special.erf", lambda m, x: m.erf(x)),
    Op("jax.scipy.special.gammaln", lambda m, x: m.gammaln(x)),
]
