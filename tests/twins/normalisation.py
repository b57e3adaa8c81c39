import numpy as np
import scipy.special


def softmax(x, axis=-1, where=True):
    return np.where(where, scipy.special.softmax(np.where(where, x, -np.inf), axis), 0)


def standardize(x, axis=-1, epsilon=1e-5, where=True, algorithm=None):
    options = {"axis": axis, "keepdims": True, "where": where}
    return (x - np.mean(x, **options)) / np.sqrt(np.var(x, **options) + epsilon)


TWINS = {"jax.nn.softmax": softmax, "jax.nn.standardize": standardize}
