import numpy as np

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def spread(function):
    def twin(a, axis=None, keepdims=False, where=True, ddof=0, correction=0, **mean):
        value = function(a, axis, ddof=ddof + correction, keepdims=keepdims, where=where, **mean)
        # NumPy divides by zero when no degree of freedom is left.
        return np.where(np.isinf(value), np.nan, value)

    return twin


TWINS = {
    **{f"jax.numpy.{name}": spread(getattr(np, name)) for name in ("var", "std", "nanvar", "nanstd")},
    "jax.lax.reduce_sum": lambda x, axes: np.sum(x, axes),
    "jax.lax.reduce_prod": lambda x, axes: np.prod(x, axes),
    "jax.lax.reduce_max": lambda x, axes: np.max(x, axes),
    "jax.lax.reduce_min": lambda x, axes: np.min(x, axes),
    "jax.lax.argmax": lambda x, axis, index_dtype: np.argmax(x, axis),
    "jax.lax.argmin": lambda x, axis, index_dtype: np.argmin(x, axis),
    "jax.lax.reduce": lambda x, init_values, computation, dimensions: UFUNCS[computation].reduce(x, dimensions),
}
