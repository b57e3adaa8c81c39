import string

import numpy as np


def without_precision(function):
    return lambda *operands, precision=None, **keywords: function(*operands, **keywords)


def dot_general(a, b, dimension_numbers=None):
    if dimension_numbers is None:
        return np.dot(a, b)
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(summed_a + batch_a, summed_b + batch_b, strict=True):
        right[j] = left[i]
    output = [left[i] for i in batch_a] + [x for x in left + right if (x in left) != (x in right)]
    return np.einsum(f"{''.join(left)},{''.join(right)}->{''.join(output)}", a, b)


def einsum(a, subscripts, b=None, c=None, optimize=None):
    return np.einsum(subscripts, *(x for x in (a, b, c) if x is not None))


def membership(sizes):
    return np.repeat(np.eye(len(sizes)), sizes, axis=0)


def scaled_dot(a, b, lhs_scale, rhs_scale, preferred_element_type=None):
    blocks = len(rhs_scale)
    left, right = a.reshape(len(a), blocks, -1), b.reshape(blocks, -1, b.shape[1])
    return np.einsum("ibk,ib,bkj,bj->ij", left, lhs_scale, right, rhs_scale)


_PRODUCTS = {
    "jax.lax.scaled_dot": scaled_dot,
    "jax.lax.dot_general_ext": scaled_dot,
    **{f"jax.numpy.{name}": getattr(np, name) for name in ("matmul", "dot", "vdot", "inner", "vecdot", "tensordot")},
    **{f"jax.numpy.linalg.{name}": getattr(np.linalg, name) for name in ("matmul", "vecdot", "tensordot")},
    "jax.numpy.linalg.multi_dot": lambda *arrays: np.linalg.multi_dot(arrays),
    "jax.numpy.einsum": einsum,
    "jax.lax.batch_matmul": np.matmul,
    "jax.lax.dot": dot_general,
    "jax.lax.dot_general": dot_general,
    "jax.lax.ragged_dot": lambda a, b, sizes: np.einsum("ig,ik,gkj->ij", membership(sizes), a, b),
    "jax.lax.ragged_dot_general": lambda a, b, sizes: np.einsum("kg,ik,kj->gij", membership(sizes), a, b),
}

TWINS = {name: without_precision(function) for name, function in _PRODUCTS.items()}
