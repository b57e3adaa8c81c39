import decimal

import numpy as np

from strategies.formats import widen


def lax_round(x, rounding_method=0):
    mode = (decimal.ROUND_HALF_UP, decimal.ROUND_HALF_EVEN)[rounding_method]
    return float(decimal.Decimal(float(x)).to_integral_value(mode))


def reduce_precision(x, exponent_bits, mantissa_bits):
    """Veltkamp's splitting rounds the mantissa."""
    split = x * (2.0 ** (52 - mantissa_bits) + 1)
    rounded, top = split - (split - x), 2.0 ** (2 ** (exponent_bits - 1) - 1)
    return rounded * (np.inf if abs(rounded) / 2 >= top else abs(rounded) >= 2 / top)


TWINS = {
    "jax.lax.integer_pow": lambda x, y: np.power(x, y),
    "jax.lax.sign": np.sign,
    "jax.lax.rsqrt": lambda x: x**-0.5,
    "jax.lax.round": lax_round,
    "jax.lax.rem": np.fmod,
    "jax.lax.clamp": lambda low, x, high: np.clip(x, low, high),
    "jax.lax.reduce_precision": reduce_precision,
    "jax.lax.convert_element_type": lambda x, new_dtype: widen(x.astype(new_dtype)),
    "jax.numpy.astype": lambda x, dtype: widen(x.astype(dtype)),
    "jax.numpy.logaddexp": lambda x, y: np.log(np.exp(x) + np.exp(y)),
    "jax.numpy.logaddexp2": lambda x, y: np.log2(2**x + 2**y),
    **dict.fromkeys(("jax.numpy.deg2rad", "jax.numpy.radians"), lambda x: x * np.deg2rad(1)),
    **dict.fromkeys(("jax.numpy.rad2deg", "jax.numpy.degrees"), lambda x: x * np.rad2deg(1)),
}
