import numpy as np


def scatter(ufunc):
    def twin(operand, indices, updates, mode):
        result, inside = operand.copy(), (indices >= 0) & (indices < len(operand)) | (mode == "clip")
        ufunc.at(result, np.clip(indices, 0, len(operand) - 1)[inside], updates[inside])
        return result

    return twin


def collective(reduction):
    return lambda x: np.stack([reduction(x, axis=0)] * len(x))


TWINS = {
    "jax.lax.scatter_add": scatter(np.add),
    "jax.lax.scatter_sub": scatter(np.subtract),
    "jax.lax.scatter_mul": scatter(np.multiply),
    "jax.lax.scatter_max": scatter(np.maximum),
    "jax.lax.scatter_min": scatter(np.minimum),
    "jax.lax.psum": collective(np.sum),
    "jax.lax.psum_scatter": lambda x: np.sum(x, axis=0),
    "jax.lax.pmean": collective(np.mean),
    "jax.lax.pmax": collective(np.max),
    "jax.lax.pmin": collective(np.min),
    "jax.numpy.kaiser": lambda beta, M: np.kaiser(M, beta),
}
