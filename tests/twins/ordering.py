import numpy as np


def running(accumulate):
    def twin(x, axis=0, reverse=False):
        way = (slice(None),) * axis + (slice(None, None, -1 if reverse else 1),)
        return accumulate(x[way], axis)[way]

    return twin


def log_running_sum(x, axis):
    return np.log(np.cumsum(np.exp(x), axis))


def argsort(a, axis=-1, descending=False):
    return np.argsort(-a if descending else a, axis, kind="stable")


def sort(a, axis=-1, stable=True, descending=False):
    return -np.sort(-a, axis) if descending else np.sort(a, axis)


def sort_key_val(keys, values, dimension=-1):
    return np.sort(keys, dimension), np.take_along_axis(values, argsort(keys, dimension), dimension)


def top_k(x, k, axis=-1):
    return tuple(np.take(function(x, axis, descending=True), range(k), axis) for function in (sort, argsort))


def kth_smallest(a, kth, axis=-1):
    return np.take(np.partition(a, kth, axis), [kth], axis)


def ignoring_method(function):
    return lambda *operands, method=None, **keywords: function(*operands, **keywords)


TWINS = {
    "jax.lax.cumsum": running(np.cumsum),
    "jax.lax.cumprod": running(np.cumprod),
    "jax.lax.cummax": running(np.maximum.accumulate),
    "jax.lax.cummin": running(np.minimum.accumulate),
    "jax.lax.cumlogsumexp": running(log_running_sum),
    "jax.numpy.sort": sort,
    "jax.numpy.argsort": argsort,
    "jax.lax.sort": lambda x, dimension=-1, is_stable=True: np.sort(x, dimension),
    "jax.lax.sort_key_val": sort_key_val,
    "jax.numpy.lexsort": lambda *keys, axis=-1: np.lexsort(keys, axis),
    "jax.lax.top_k": top_k,
    "jax.numpy.partition": kth_smallest,
    "jax.numpy.argpartition": kth_smallest,
    "jax.numpy.searchsorted": ignoring_method(np.searchsorted),
    "jax.numpy.digitize": ignoring_method(np.digitize),
}
