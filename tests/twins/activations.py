import numpy as np
from scipy.special import expit, log_expit, ndtr


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def gelu(x, approximate=True):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) if approximate else x * ndtr(x)


def glu(x, axis=-1):
    half = np.arange(x.shape[axis] // 2)
    return x.take(half, axis) * expit(x.take(half + len(half), axis))


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


ACTIVATIONS = {
    "relu": lambda x: x * (x > 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "leaky_relu": lambda x, negative_slope=0.01: x * np.where(x < 0, negative_slope, 1),
    "hard_sigmoid": lambda x: np.interp(x, [-3, 3], [0, 1]),
    "hard_silu": lambda x: x * np.interp(x, [-3, 3], [0, 1]),
    "sparse_sigmoid": lambda x: np.interp(x, [-1, 1], [0, 1]),
    "sparse_plus": lambda x: np.select([x <= -1, x < 1], [0, (x + 1) ** 2 / 4], x),
    "elu": elu,
    "celu": lambda x, alpha=1.0: np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0) / alpha) - 1),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "gelu": gelu,
    "sigmoid": sigmoid,
    "silu": lambda x: x * expit(x),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "log_sigmoid": log_expit,
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    "soft_sign": lambda x: np.sign(x) * (1 - 1 / (1 + np.abs(x))),
    "squareplus": lambda x, b=4: (x + np.sqrt(x * x + b)) / 2,
    "log1mexp": lambda x: np.log(1 - np.exp(-x)),
    "glu": glu,
}
TWINS = {"jax.lax.logistic": sigmoid, **{f"jax.nn.{name}": twin for name, twin in ACTIVATIONS.items()}}
