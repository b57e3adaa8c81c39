import numpy as np

TWINS = {
    "jax.lax.sinpi": lambda x: np.sin(np.pi * x),
    "jax.lax.cospi": lambda x: np.cos(np.pi * x),
    "jax.lax.tanpi": lambda x: None if x % 1 == 0.5 else np.tan(np.pi * x),
    "jax.lax.asinpi": lambda x: np.arcsin(x) / np.pi,
    "jax.lax.acospi": lambda x: np.arccos(x) / np.pi,
    "jax.lax.atanpi": lambda x: np.arctan(x) / np.pi,
    "jax.lax.atan2pi": lambda y, x: np.arctan2(y, x) / np.pi,
    "jax.lax.exp2m1": lambda x: 2**x - 1,
    "jax.lax.log2": np.log2,
    "jax.lax.log2p1": lambda x: np.log2(1 + x),
    "jax.lax.one_minus_square": lambda x: 1 - x**2,
    **dict.fromkeys(("jax.lax.fma", "jax.lax.fmuladd"), lambda a, b, c: np.polyval([a, c], b)),
}
