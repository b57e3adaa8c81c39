"""A library with planted faults, and with each of the clues from which operands are inferred."""

import jax
import jax.numpy as jnp
import numpy as np  # noqa: F401  (a call from a file must not reach it)


def softplus(x):
    return jnp.logaddexp(x, 0)


def log_cosh(x):
    return jnp.logaddexp(x, -x) - jnp.log(2.0)


@jax.jit
def total(x):
    return x.sum()


def cross_entropy(logits, labels, smoothing=0.0):
    """Args:
    logits: of shape [batch, num_classes].
    labels: integer labels, of shape [batch].
    """
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0] * (1 - smoothing)


def entropy(p):
    """Parameters
    ----------
    p : array
        Probabilities that sum to 1.
    """
    return -jax.scipy.special.xlogy(p, p).sum()


def project(w: "Float[Array, 'rows 2']", x: "Float[Array, '*batch 2']"):  # noqa: F722, F821
    return w @ x


def apply(params, x):
    """>>> apply({"w": jnp.ones((2, 3)) / 4}, jnp.array([1.0, -2, 3]))"""
    return jnp.tanh(params["w"] @ x)


def mystery(table):
    return table["a"] * 2


def set_level(level):
    raise SystemExit("it was called")


def describe(name: str):
    return name


class Exponential:
    def __init__(self, rate):
        self.rate, self.batch_shape, self.event_shape = rate, jnp.shape(rate), ()

    def sample(self, seed, sample_shape):
        return jax.random.exponential(seed, (sample_shape,)) / self.rate

    def log_prob(self, value):
        return jnp.log(self.rate) - self.rate * value

    def cdf(self, value):
        return 1 - jnp.exp(-self.rate * value)

    def entropy(self):
        raise NotImplementedError

    @property
    def mean(self):
        return 1 / self.rate


class Joint:
    """Its values are lists."""

    def __init__(self, rate):
        self.part, self.batch_shape, self.event_shape = Exponential(rate), [jnp.shape(rate)], [()]

    def log_prob(self, value):
        return self.part.log_prob(*value)

    @property
    def mean(self):
        return [self.part.mean]
